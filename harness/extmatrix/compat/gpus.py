"""The GPUs that users commonly have."""

from extmatrix.model import Arch

COMMON_GPUS: tuple[tuple[str, Arch], ...] = (
    ("P100", Arch(6, 0)),
    ("GTX 1080", Arch(6, 1)),
    ("V100", Arch(7, 0)),
    ("T4", Arch(7, 5)),
    ("RTX 2080", Arch(7, 5)),
    ("A100", Arch(8, 0)),
    ("A10", Arch(8, 6)),
    ("RTX 3090", Arch(8, 6)),
    ("L4", Arch(8, 9)),
    ("RTX 4090", Arch(8, 9)),
    ("H100", Arch(9, 0)),
    ("H200", Arch(9, 0)),
    ("B200", Arch(10, 0)),
    ("B300", Arch(10, 3)),
    ("RTX 5090", Arch(12, 0)),
    ("GB10", Arch(12, 1)),
)
