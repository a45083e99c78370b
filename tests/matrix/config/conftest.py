import pytest

from extmatrix.matrix.config import load_matrix
from extmatrix.model.errors import InputError


@pytest.fixture
def load(tmp_path):
    """Load a matrix from text. One extension, `ops`, is added unless the text has its own."""

    def load(text):
        if isinstance(text, str):
            text = (text if "extensions" in text else f"{text}\nextensions: {{ops: .}}").encode()
        (tmp_path / "matrix.yaml").write_bytes(text)
        return load_matrix(tmp_path / "matrix.yaml")

    return load


@pytest.fixture
def refusal(load):
    def refusal(text):
        with pytest.raises(InputError) as caught:
            load(text)
        return f"{caught.value.message}\n{caught.value.fix}"

    return refusal
