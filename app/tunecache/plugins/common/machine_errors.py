"""Tells a config that cannot run on this GPU model from one that may have failed because of this machine.

The frameworks skip both. In the second case, the winner is only the best of the remaining configs. Most
faults of a GPU arrive as a plain RuntimeError, so a failure counts as the config's only if it is listed here.
"""

import re
import traceback

# Errors are matched as text, since Triton and PyTorch may each be installed without the other, and since the
# frameworks pass on the errors of their worker processes as text.
_CONFIG_ERRORS = (
    # The compiler rejects the code.
    r"\b(CompilationError|CompileTimeAssertionFailure|UnsupportedLanguageConstruct)(: |$)",
    r"\b(NotImplementedError|InvalidConfig|BackendUnsupported|UnsupportedSplitConfiguration)(: |$)",
    r"PassManager::run failed|failed to translate module to LLVM IR|exceeds triton maximum tensor numel",
    r"insufficient registers|register allocation failed|uses too much|(requires|not supported on) \.target",
    # The kernel or its launch exceeds a limit of the GPU's model.
    r"out of resource: |GPU lacks the shared memory|\[CUDA\]: invalid argument",
    r"too many (resources requested for|blocks in cooperative) launch",
    # A library has no kernel for this problem.
    r"(CUBLAS|CUDNN)_STATUS_NOT_SUPPORTED|Error Not Supported|can(not |_)implement",
    r"no valid (engine )?config|kernel will fail for params|does not support stages|compatible config set",
    r"\b(invalid|unsupported) (\w+ ){0,3}(tile|cluster|tactic|config|configuration)\b",
    r"\b(config|configuration|tactic) (is )?(invalid|unsupported|not supported)",
)
_CONFIG_ERROR = re.compile("|".join(_CONFIG_ERRORS), re.IGNORECASE | re.MULTILINE)
# Any of those errors can wrap one of these, or follow from it.
_SHORTAGE = re.compile(
    r"out of memory|\b(Memory|OS|Permission)Error\b|\[Errno |bad_alloc|ALLOC(ATION)?_FAILED|No space left",
    re.IGNORECASE,
)


def describe(error: BaseException | str) -> str | None:
    """Return why a search that skipped this failure is incomplete, or None if every machine would get it.

    The failure is an exception, or the text of one from another process.
    """
    text = error if isinstance(error, str) else _text_with_causes(error)
    if _CONFIG_ERROR.search(text) and not _SHORTAGE.search(text):
        return None
    if "PTXASError" in text:
        return "ptxas failed on this machine for some of its configs"
    name = "" if isinstance(error, str) else f" with {type(error).__name__}"
    return f"some of its configs failed on this machine{name}"


def _text_with_causes(error: BaseException) -> str:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    # Unlike `str`, this does not fail on an error that cannot be printed.
    return "".join(line for link in chain for line in traceback.format_exception_only(link))
