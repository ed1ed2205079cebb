"""Where the parity tests find their data and pretrained models."""

import os
from pathlib import Path

import pytest
import torch
from binding import command, fallbacks


@pytest.fixture(scope="session")
def data():
    root = Path(os.environ.get("WHET_TEST_DATA", Path(__file__).parents[3] / "shared/data"))
    if not root.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{root} is missing")
    return root


@pytest.fixture(scope="session")
def download():
    return lambda name: Path(command("download", "hf:" + name)[0]["directory"])


@pytest.fixture(autouse=True)
def no_algorithm_falls_back():
    fallbacks.clear()
    yield
    assert not fallbacks


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
