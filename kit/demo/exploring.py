"""More patients for the explorer's demo, so that each of its galleries has something to show."""

from pathlib import Path

from kit.demo.phantoms import phantom, phantom_file


def add_hard_cases(folder: Path) -> None:
    """Add to a folder from `write_data`."""
    faint = 0.7 * phantom(21, "CC", mass=False) + 0.3 * phantom(21, "CC", mass=True)
    files = {
        # A bright spot that is labelled negative, and a mass too faint for the toy models.
        ("105", "L", "CC"): phantom_file(phantom(20, "CC", mass=True), "105", "L", "CC"),
        ("105", "R", "CC"): phantom_file(faint, "105", "R", "CC"),
        # Stored the wrong way round, cut short, and absent.
        ("106", "L", "CC"): phantom_file(phantom(22, "CC", mass=False)[:, ::-1], "106", "L", "CC"),
        ("106", "R", "CC"): phantom_file(phantom(23, "CC", mass=False), "106", "R", "CC"),
        ("106", "L", "MLO"): phantom_file(phantom(24, "MLO", mass=False), "106", "L", "MLO")[:9000],
        ("106", "R", "MLO"): None,
    }
    with (folder / "test.csv").open("a") as table:
        for image_id, ((patient, side, view), content) in enumerate(files.items(), 17):
            table.write(f"{patient},{image_id},{side},{view},{patient}_{side}\n")
            if content:
                (images := folder / "test_images" / patient).mkdir(exist_ok=True)
                (images / f"{image_id}.dcm").write_bytes(content)
    with (folder / "truth.csv").open("a") as truth:
        truth.write("105_L,0\n105_R,1\n106_L,0\n106_R,0\n")
