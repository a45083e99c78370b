"""What a binary really holds and needs, read from its bytes: no GPU, no toolkit, no torch import.

`read` gathers the facts and `judge` weighs them against a Target.
"""

from extmatrix.analysis.audit.facts import Binary, Facts, Target
from extmatrix.analysis.audit.gpus import GpuSupport
from extmatrix.analysis.audit.inputs import read
from extmatrix.analysis.audit.installed import torch_target
from extmatrix.analysis.audit.verdict import Audit, judge
