import pytest

import kit
from tests.builders import good_rows, write_data


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Twelve good images, a missing file, and a view that ensembles leave out."""
    rows = good_rows(12)
    rows.insert(3, ("p0", "gone", "CC", "p0_L", None))
    rows.append(("p9", "spot", "XCCL", "p9_L", rows[0][4]))
    folder = write_data(tmp_path_factory.mktemp("data"), rows)
    header, *lines = (folder / "test.csv").read_text().splitlines()
    lines = [f"{line},{n % 2 + 1},-{n + 1},00{n},=x" for n, line in enumerate(lines)]
    (folder / "test.csv").write_text("\n".join([f"{header},site_id,shift,code,Status", *lines]))
    return folder


@pytest.fixture
def cases(data):
    return kit.read_cases(data)
