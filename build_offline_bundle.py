"""Turn a model folder into all that a Kaggle submission needs with the internet off."""

import argparse
import sys

try:
    from kit.bundle.build import build_bundle
    from kit.bundle.settings import BundleSettings
    from kit.settings.flags import add_flags, converted, exit_code, reject_unknown_arguments
except ModuleNotFoundError as error:
    sys.exit(f"{error}. Run this with the kit's own Python: .venv/bin/python, or pip install .")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags = add_flags(parser, BundleSettings)
    parsed, unknown = parser.parse_known_args()
    reject_unknown_arguments(unknown, flags)
    build_bundle(BundleSettings(**converted(BundleSettings, vars(parsed))))
    return 0


if __name__ == "__main__":
    sys.exit(exit_code("build_offline_bundle.py", main))
