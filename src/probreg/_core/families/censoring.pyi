from probreg._core.families.family import Kernel

class CensoredKernel(Kernel):
    def __init__(self, base: Kernel, interval: Kernel, is_truncated: bool) -> None: ...
