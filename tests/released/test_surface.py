"""Today's names, signatures, flags and notebook parameters include all of the release's."""

import importlib
from pathlib import Path

import pytest

from tests.released import surface
from tests.released.compare import differences, recorded

CHECKOUT = Path(__file__).parents[2]
RELEASED = recorded("surface.json")


@pytest.mark.parametrize("module", RELEASED["exports"])
def test_a_package_exports_what_it_did(module):
    assert {*RELEASED["exports"][module]} <= {*importlib.import_module(module).__all__}


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_takes_the_calls_that_it_took(name):
    assert differences(RELEASED["names"][name], surface.describe_name(name)) == []


@pytest.mark.parametrize("module", RELEASED["bundle script"])
def test_the_released_bundle_script_finds_its_imports(module):
    assert {*RELEASED["bundle script"][module]} <= {*dir(importlib.import_module(module))}


@pytest.mark.parametrize("program", RELEASED["programs"])
def test_a_program_has_the_flags_that_it_had(program):
    today = surface.describe_program(program, CHECKOUT)
    assert differences(RELEASED["programs"][program], today) == []


@pytest.mark.parametrize("notebook", RELEASED["notebooks"])
def test_a_notebook_has_the_parameters_that_it_had(notebook):
    today = surface.notebook_parameters(CHECKOUT / notebook)
    assert differences(RELEASED["notebooks"][notebook], today) == []
