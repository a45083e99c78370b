"""Which torch releases export which symbols, and what follows when one is undefined."""

from extmatrix.analysis.torch_symbols.explain import LoadedTorch, explain, is_exported
from extmatrix.analysis.torch_symbols.table import Export, table
from extmatrix.analysis.torch_symbols.versions import describe, versions_exporting
