"""A numba pipeline for helpers that exist only to be inlined.

numba optimizes every function and generates its machine code, and repeats both in each caller.
Skipping them for helpers shortens the first run. It does not change what the kernels compute.
"""

from typing import Any

from numba.core import codegen, compiler

_JITCodeLibrary: Any = codegen.JITCodeLibrary
_Compiler: Any = compiler.Compiler


class _HelperLibrary(_JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        # Callers link this copy. The original keeps only its global variables, which numba sets.
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class HelperCompiler(_Compiler):  # type: ignore[misc]
    def __init__(self, typing_context: Any, target_context: Any, _: Any, *options: Any) -> None:
        library = _HelperLibrary(target_context.codegen(), "helper")
        super().__init__(typing_context, target_context, library, *options)
