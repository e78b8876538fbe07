"""The messages of torch, CUDA, the loaders and the compilers, and what each one means.

In a pattern, a space matches any run of white space, or none, and case is ignored.
"""

from __future__ import annotations

from typing import NamedTuple

from torchguard.diagnoses.finding import LIKELY, POSSIBLE


class Signature(NamedTuple):
    code: str
    anchors: str  # literals separated by |, one of which every match contains
    pattern: str  # empty where the anchors are the whole pattern
    summary: str  # {0}, {1} stand for the pattern's groups
    confidence: str = LIKELY
    near: str = ""  # must also match close by
    unless: str = ""  # must not
    check: str = ""  # how to tell this cause from the others that give the same text


_FROM_PYTHON = (
    r"Traceback \(most recent|File \"[^\"]+\.py\", line|\b(Runtime|NotImplemented|Assertion|OS|Import)Error: "
)
_NOT_PYTHON = (
    r"terminate called|what\(\):|c10::(NotImplemented)?Error|Result::unwrap|Torch\(\"|panicked at|TorchSharp|"
    r"System\.\w+[.\w]*Exception|ai\.djl|java\.lang|org\.pytorch|\.exe\b|Unhandled exception|libtorch(?!_\w+\.so)"
)
_LOADING = (
    r"jit[./](_serialization|load)|jit::load|import_ir_module|serialization\.py|torch\.load|Unpickler|Serialized File"
)
_SERIALIZED = r"serialized code|Serialized File|code/__torch__"
_OWN_BUG = r"Assertion `[^\n]*` failed|device-side assert|out of memory|illegal memory access"
_NO_CUDA_BACKEND = r"Could not run '?(aten::[\w.]+)'? with arguments from (?:the )?'?CUDA(?:TensorId)?'? backend"
_FACTORY = r"'?aten::(empty|ones|zeros|full|rand|arange|eye|_to_copy|copy_|as_strided|fill_|normal_|uniform_)"
_CUDA_IS_LISTED = r"these backends: \[[^\]]*(?<![a-z])(Sparse|Quantized|SparseCsr)?CUDA"
_CUDA_LIBRARY = r"lib(?:cu(?!rl|ps|da\.)|nv(?!rtc|idia|me)|nccl|npp)[\w-]*\.so[.\d]*"
_TORCH_LIBRARY = r"lib(?:torch|c10|shm|caffe2)[\w-]*\.so"
_ABSENT = r": cannot open shared object"
_IN_TORCH = r"torch/lib/[\w./-]*|nvidia/\w+/lib/[\w.-]+|lib(?:torch_\w+|c10\w*|shm)\.so|torch/_C[\w.-]+"
_TORCH_SYMBOL = r"_Z(?:T[VIS])?NK?(?:3c10|2at|5torch|6caffe2|4c10d|8pybind11\w+2at)\w*|THP\w+|aoti_torch_\w+"
_CUDA_SYMBOL = (
    r"_*(?:nvJitLink|cublas|nccl|cusparse|cusolver|cufft|curand|cupti|cuFile|nvshmem|nvtx|nvrtc|cuda[A-Z])\w*"
)
_UNLINKED = "`torchguard inspect PROGRAM` shows whether the CUDA libraries are linked."

# Within one confidence an earlier entry ranks higher, so a cause stands before its consequences.
SIGNATURES = (
    # Windows translates its messages, so only the number is matched.
    Signature(
        "windows-page-file",
        "WinError 1455|paging file is too small|os error 1455",
        "",
        "Windows ran out of commit memory while loading torch's DLLs.",
    ),
    Signature(
        "extension-mismatch",
        "WinError 127|DLL load failed",
        r"(?:WinError 127|DLL load failed)",
        "An extension's DLL does not fit this torch.",
        near=r"torch(vision|audio|text|_scatter|_sparse|_cluster)|flash_attn|xformers|mmcv|_ext\b|detectron",
        unless=r"torch[\\/]+lib[\\/]|from torch\._C",
    ),
    Signature(
        "windows-dll-failed",
        "WinError",
        r"WinError (\d+)\].{0,300}?Error loading \"?(.{1,300}?\.dll)",
        "Windows could not load {1} or a DLL that it needs (error {0}).",
        unless="WinError 1455",
    ),
    Signature(
        "windows-dll-failed",
        "DLL load failed|WinError 126|WinError 1114|WinError 193|WinError 127|WinError 182",
        "",
        "Windows could not load one of torch's DLLs.",
        near=r"torch|importing _C\b|c10|cudnn",
    ),
    Signature("windows-dll-failed", "Redistributable is not installed", "", "The Visual C++ runtime is not installed."),
    Signature(
        "windows-dll-failed",
        "Unable to load DLL|UnsatisfiedLinkError",
        "",
        "A native DLL of libtorch, or one that it needs, did not load.",
        near=r"torch.*\.dll|DLL 'LibTorch",
    ),
    Signature(
        "executable-stack",
        "cannot enable executable stack",
        r"(\S+): cannot enable executable stack",
        "{0} asks for an executable stack, which glibc 2.41 and SELinux refuse.",
    ),
    Signature(
        "libstdcxx-too-old",
        "GLIBCXX_|CXXABI_",
        r"version [`'\"]?((?:GLIBCXX|CXXABI)_[\d.]+)[`'\"]? not found",
        "The libstdc++ that was loaded lacks {0}.",
    ),
    Signature(
        "libstdcxx-too-old",
        "undefined symbol",
        r"undefined symbol:? (_ZN?K?St\w+|_ZT[TV]NSt\w+|__cxa_\w+)",
        "The libstdc++ that was loaded lacks {0}.",
    ),
    Signature(
        "mkl-mismatch",
        "iJIT_|undefined symbol",
        r"undefined symbol:? (iJIT_\w+|mkl_\w+|__itt_\w+)",
        "The installed MKL lacks {0}, which this torch needs.",
    ),
    Signature(
        "mkl-mismatch",
        "libmkl_|mkl_",
        r"(libmkl_\w+\.so[.\d]*)" + _ABSENT + r"|MKL FATAL ERROR",
        "The MKL libraries that this torch was built with are absent or mixed.",
    ),
    Signature(
        "mkl-mismatch",
        "MKL_THREADING_LAYER=INTEL is incompatible",
        "",
        "MKL's threading layer conflicts with the OpenMP library already loaded.",
        check="MKL_THREADING_LAYER=GNU avoids it.",
    ),
    Signature(
        "numpy-mismatch",
        "compiled using NumPy 1|_ARRAY_API not found|module compiled against API version|"
        "module compiled against ABI version|numpy.dtype size changed|multiarray failed to import",
        "",
        "A compiled module was built for another major version of NumPy.",
    ),
    Signature(
        "numpy-mismatch",
        "Numpy is not available|Failed to initialize NumPy|Could not infer dtype of numpy.",
        "",
        "torch cannot use the installed NumPy, most often NumPy 2 under a torch older than 2.3.",
        unless=r"No module named '?numpy'|numpy\.(object|str|uint|bytes)",
    ),
    Signature(
        "nvrtc-arch-unsupported", "invalid value for --gpu-architecture", "", "The NVRTC in use is older than this GPU."
    ),
    Signature(
        "nvrtc-missing", "nvrtc-builtins", r"failed to open ((?:lib)?nvrtc-builtins[\w.]*\w)", "NVRTC cannot open {0}."
    ),
    Signature(
        "nvrtc-missing", "nvrtc", r"(lib(?:caffe2_)?nvrtc[\w.-]*?)(?:and \S+)?" + _ABSENT, "{0} cannot be found."
    ),
    Signature(
        "nvrtc-missing",
        "nvrtc",
        r"(?:Error in (?:dlopen|LoadLibrary)|not load|not find module|not locate)"
        r"[^\n]{0,200}?((?:lib)?(?:caffe2_)?nvrtc[\w.-]*?)(?:and|(?![\w.-]))",
        "{0} cannot be loaded.",
    ),
    Signature(
        "nvrtc-missing",
        "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE|failed to load builtins",
        "",
        "NVRTC cannot load its builtins.",
    ),
    Signature("nvrtc-missing", "libnvrtc", r"(libnvrtc[\w.*\[\]-]+) not found", "{0} cannot be found."),
    Signature(
        "cudnn-mismatch",
        "cuDNN version incompatibility",
        r"cuDNN version incompatibility(?:.{0,80}?against \(([\d, ]+)\).{0,60}?\(([\d, ]+)\))?",
        "The cuDNN that was loaded ({1}) does not fit the one that torch was built with ({0}).",
    ),
    Signature(
        "cudnn-mismatch",
        "cudnn",
        r"undefined symbol:? (cudnn\w+|_ZN?K?\d*\w{0,8}cudnn\w*)",
        "A cuDNN of another version was loaded, and lacks {0}.",
        unless=r"symbol:? _ZN2at",
    ),
    Signature(
        "cudnn-mismatch",
        "libcudnn",
        r"(libcudnn\w*\.so[.\d]*): (?:undefined symbol|symbol \w+,? version|version \S+ not)",
        "{0} is mixed with parts of another cuDNN.",
    ),
    Signature(
        "cudnn-mismatch",
        "SUBLIBRARY_VERSION_MISMATCH|CUDNN_STATUS_VERSION_MISMATCH|cuDNN version mismatch|Loaded runtime CuDNN library",
        "",
        "cuDNN's libraries come from different versions.",
    ),
    Signature(
        "library-not-found",
        "Unable to load any of",
        r"Unable to load any of \{(\w*cudnn\w+)",
        "cuDNN cannot find its part {0}.",
    ),
    Signature(
        "library-not-found",
        "cudnn",
        r"Could not (?:load library|locate) ((?:lib)?cudnn\w+\.dll|zlibwapi\.dll)",
        "cuDNN cannot find {0}.",
    ),
    Signature("library-not-found", "zlibwapi.dll", "", "cuDNN cannot find zlibwapi.dll."),
    Signature(
        "cudnn-mismatch",
        "Cannot load symbol cudnn",
        r"Cannot load symbol (cudnn\w+)",
        "cuDNN's main library found no part of its own version that has {0}.",
    ),
    Signature("cudnn-mismatch", "SUBLIBRARY_LOADING_FAILED", "", "cuDNN cannot load one of its parts."),
    Signature(
        "extension-mismatch",
        "compiled with different CUDA",
        r"PyTorch and (\w+) were compiled with different CUDA",
        "{0} and torch are built for different CUDA versions.",
    ),
    Signature(
        "extension-mismatch",
        "mismatches the version that was used to compile|does not match the version used to compile",
        "",
        "The toolkit that builds this extension is not of torch's CUDA version.",
    ),
    Signature(
        "extension-mismatch",
        "does not exist",
        r"operator (torch\w+|_C\w*|xformers\w*)::\w+ does not exist",
        "The compiled part of {0} did not load, as it is built for another torch.",
    ),
    Signature(
        "extension-mismatch",
        "load custom C++ ops|xFormers can't load C++|xFormers wasn't build with CUDA|"
        "Not compiled with CUDA support|Not compiled with GPU support|Failed to load image Python extension",
        "",
        "An extension is built for another torch, or without CUDA.",
        unless="libjpeg|libpng",
    ),
    Signature(
        "extension-mismatch",
        "partially initialized module",
        r"module '(torchvision|torchaudio)' has no attribute",
        "An earlier import of {0} failed, as it does when built for another torch.",
    ),
    Signature(
        "extension-mismatch",
        "Could not run",
        r"Could not run '?(torchvision|torchaudio|torch_\w+|pyg)::\w+'? with "
        r"arguments from (?:the )?'?CUDA'? backend",
        "{0} is a build without CUDA.",
    ),
    Signature(
        "extension-mismatch",
        "undefined symbol",
        r"undefined symbol:? (__cuda\w+)",
        "An extension is built for another CUDA version: the runtime lacks {0}.",
    ),
    Signature(
        "library-conflict",
        "undefined symbol",
        rf"undefined symbol:? ({_CUDA_SYMBOL})",
        "Another version of a CUDA library was loaded, which lacks {0}.",
    ),
    Signature(
        "library-conflict",
        "undefined symbol",
        rf"({_IN_TORCH}): undefined symbol:? (\w+)",
        "A library that {0} needs was taken from another install, and lacks {1}.",
        unless=r"symbol:? (iJIT|mkl_|cudnn|_ZN?K?St)",
    ),
    Signature(
        "library-conflict",
        "not defined in file|not found (required by",
        rf"symbol \w+,? version ({_CUDA_LIBRARY}) not defined|version [`']?(?:libcu|libnv|G?OMP_|NVSHMEM)\S+ not found",
        "Another version of a library was loaded than the one that torch was built with.",
    ),
    Signature(
        "library-conflict", "OMP: Error #15|same symbol registered twice", "", "Two copies of one runtime are loaded."
    ),
    Signature(
        "library-conflict",
        "invalid ELF header|file too short",
        rf"({_CUDA_LIBRARY}|{_TORCH_LIBRARY}): (?:invalid ELF header|file too short)",
        "{0} is not a whole library.",
    ),
    Signature(
        "extension-mismatch",
        "undefined symbol|Symbol not found",
        rf"(?:undefined symbol|Symbol not found):? _?({_TORCH_SYMBOL})",
        "An extension is built for another torch or C++ ABI: this torch lacks {0}.",
    ),
    Signature(
        "extension-mismatch",
        "cannot open shared object",
        r"(lib(?:torch_cuda\w*|c10_cuda|torch_hip|cudart)\.so[.\d]*)" + _ABSENT,
        "An extension needs {0}, so it is built for another torch or CUDA version.",
        unless=r"_load_global_deps|from torch\._C import|while loading shared libraries|onnxruntime|dso_loader",
    ),
    Signature(
        "library-not-found",
        "cannot open shared object",
        rf"({_CUDA_LIBRARY}|{_TORCH_LIBRARY}|libgomp[\w.-]+)" + _ABSENT,
        "The loader cannot find {0}.",
        unless="dso_loader",
    ),
    Signature(
        "library-not-found",
        "not found in the system path",
        r"(lib\w+\.so)\S* not found in the system path",
        "One of torch's CUDA libraries is absent; {0} is only the first that torch then looked for.",
    ),
    Signature(
        "library-not-found",
        "is not found or cannot be loaded",
        r"Library (\S+) is not found or cannot be loaded",
        "The loader cannot find {0}.",
    ),
    Signature("library-not-found", "cublas_path", r"local variable '?cublas_path", "torch's nvidia wheels are absent."),
    Signature(
        "library-not-found",
        "Library not loaded|Unable to load shared library|LoadLibrary failed with error 126",
        "",
        "A native library cannot be found.",
        near="torch|c10|onnxruntime_providers",
    ),
    Signature(
        "compile-toolchain",
        "libcuda.so cannot found|cannot find -lcuda|cannot find -l:libcuda",
        "",
        "Triton cannot find libcuda to link against.",
        check="TRITON_LIBCUDA_PATH names its folder.",
    ),
    Signature(
        "compile-toolchain",
        "Python.h",
        r"Python\.h'?(?:: No such file| file not found)|include file: 'Python\.h",
        "Python's C headers are not installed.",
    ),
    Signature(
        "compile-toolchain",
        "Failed to find C compiler|Failed to find C++ compiler|No working C++ compiler|"
        "InvalidCxxCompiler|Compiler: cl is not found|Failed to find MSVC",
        "",
        "torch.compile finds no compiler.",
    ),
    Signature(
        "compile-toolchain",
        "ptxas",
        r"Value '?(sm_\w+)'? is not defined for option '?gpu-name",
        "The ptxas in use does not know this GPU ({0}).",
        check="TRITON_PTXAS_PATH names a newer one.",
    ),
    Signature(
        "compile-toolchain",
        "Unsupported .version|Cannot find ptxas|Triton only support CUDA|TritonMissing|Cannot find a working triton",
        "",
        "Triton or its ptxas is absent, or does not fit.",
    ),
    Signature(
        "compile-toolchain",
        "returned non-zero exit status",
        r"Command '?\[.{0,2000}?(?:cuda_utils|triton|-lcuda)",
        "Triton's C helper did not compile; the compiler's own message is further up.",
    ),
    Signature(
        "compile-toolchain",
        "No such file or directory",
        r"(cuda\.h|omp\.h|stdlib\.h|crti\.o): No such file",
        "The compiler lacks {0}.",
        near="triton|inductor",
    ),
    Signature("compile-toolchain", "CppCompileError", "", "Inductor's C++ did not compile.", POSSIBLE),
    Signature(
        "driver-stub",
        "driver is a stub library|CUDA_ERROR_STUB_LIBRARY|cudaErrorStubLibrary|stub version of",
        "",
        "The toolkit's stub was loaded in place of the driver.",
    ),
    Signature(
        "driver-library-mismatch",
        "unsupported display driver|SYSTEM_DRIVER_MISMATCH|cudaErrorSystemDriverMismatch",
        "",
        "The libcuda that was loaded does not fit the kernel module (error 803).",
    ),
    Signature(
        "driver-library-mismatch",
        "forward compatibility was attempted|COMPAT_NOT_SUPPORTED_ON_DEVICE",
        "",
        "libcuda is newer than the kernel module, and this GPU has no forward compatibility (error 804).",
    ),
    Signature(
        "driver-library-mismatch",
        "Driver/library version mismatch|LibRmVersionMismatch|RM has detected an NVML|NVRM: API mismatch",
        "",
        "The driver's libraries and its kernel module are of different versions.",
    ),
    Signature(
        "fabric-manager-down",
        "system not yet initialized|SYSTEM_NOT_READY|cudaErrorSystemNotReady",
        "",
        "The GPUs wait for the NVSwitch fabric, which is not up (error 802).",
    ),
    Signature(
        "driver-too-old",
        "driver on your system is too old",
        r"driver on your system is too old(?: \(found version (\d+))?",
        "The driver is too old for the CUDA that this torch is built with.",
    ),
    Signature(
        "driver-too-old",
        "driver version is insufficient|cudaErrorInsufficientDriver|requires a newer CUDA driver|"
        "unsatisfied condition: cuda>=",
        "",
        "The driver is older than the CUDA runtime, or absent.",
    ),
    Signature(
        "driver-too-old",
        "compiled with an unsupported toolchain|UNSUPPORTED_PTX_VERSION|cudaErrorUnsupportedPtxVersion",
        "",
        "The driver is older than the toolkit that produced this PTX.",
    ),
    Signature(
        "driver-too-old",
        "undefined symbol|Can't find",
        r"(?:libcuda|libnvidia-ml)\.so[.\d]*: undefined symbol:? \w+|"
        r"undefined symbol:? (?-i:cu[A-Z]\w+)|Can't find (?-i:nvml|cu[A-Z])\w+",
        "The driver lacks a newer function.",
    ),
    Signature(
        "driver-library-mismatch",
        "nvmlInit",
        r"nvmlInit\w*\(\) INTERNAL ASSERT FAILED",
        "NVML did not start, as happens after a driver update without a reboot.",
    ),
    Signature(
        "driver-missing",
        "Found no NVIDIA driver|communicate with the NVIDIA driver|NVIDIA Driver was not detected|"
        "could not select device driver|NVMLError_DriverNotLoaded|NVML Shared Library Not Found",
        "",
        "No NVIDIA driver is loaded, or none is passed into the container.",
    ),
    Signature(
        "driver-missing",
        "cannot open shared object",
        r"(libcuda\.so[.\d]*|libnvidia-ml\.so[.\d]*)" + _ABSENT,
        "The driver's {0} cannot be found.",
        unless="dso_loader",
    ),
    Signature(
        "driver-stub",
        "Found no NVIDIA driver",
        "",
        "Some versions of torch say this of the toolkit's stub too.",
        POSSIBLE,
        check="If nvidia-smi works, look for a stubs folder in LD_LIBRARY_PATH.",
    ),
    Signature("cuda-after-fork", "re-initialize CUDA in forked", "", "CUDA was used before this process was forked."),
    Signature(
        "cuda-after-fork",
        "initialization error",
        r"CUDA(?: driver| runtime)? error(?: \(3\))? ?: initialization error",
        "CUDA cannot start in a worker that was forked after its parent used CUDA.",
        near="DataLoader|worker|multiprocessing|fork|Process-",
    ),
    Signature(
        "driver-init-failed",
        "CUDA unknown error|CUDA driver initialization failed|Failed to initialize NVML: Unknown|"
        "has fallen off the bus|determine the device handle for GPU",
        "",
        "The driver is installed but does not start.",
    ),
    Signature(
        "device-hidden", "Error 101: invalid device ordinal", "", "CUDA_VISIBLE_DEVICES repeats or misnames a GPU."
    ),
    Signature(
        "driver-init-failed",
        "Unexpected error from cudaGetDeviceCount",
        r"already set an error\? Error (?!34\b|35\b|80[234]\b|101\b)(\d+)",
        "The driver does not start (error {0}).",
    ),
    Signature(
        "driver-init-failed",
        "initialization error|unknown error|busy or unavailable",
        r"CUDA(?: driver| runtime)? error(?: \(\d+\))? ?: "
        r"(?:initialization error|unknown error|[\w() /-]+busy or unavailable)",
        "The driver did not start, or the GPU is held by another process.",
        POSSIBLE,
        check="If a new process can make a CUDA tensor, the driver is fine.",
    ),
    Signature(
        "cuda-after-fork",
        "initialization error",
        r"CUDA(?: driver| runtime)? error(?: \(3\))? ?: initialization error",
        "A process that was forked after its parent used CUDA gets this too.",
        POSSIBLE,
    ),
    Signature(
        "driver-library-mismatch",
        "Can't initialize NVML",
        "",
        "NVML did not start.",
        POSSIBLE,
        check="nvidia-smi says why.",
    ),
    Signature(
        "gpu-unsupported",
        "not compatible with the current PyTorch|no longer supports this GPU|"
        "Minimum and Maximum cuda capability|too old to be supported by the triton",
        "",
        "This torch has no kernels for this GPU.",
    ),
    Signature(
        "gpu-unsupported",
        "no kernel image is available|NoKernelImageForDevice|NO_BINARY_FOR_GPU|"
        "STATUS_ARCH_MISMATCH|invalid device function",
        "",
        "torch, or an extension, has no kernels for this GPU, which is too new or too old for it.",
        unless="HIP error",
        check="Compare torch.cuda.get_device_capability() with torch.cuda.get_arch_list().",
    ),
    Signature(
        "model-device-unavailable",
        "Attempting to deserialize object on",
        "",
        "The file holds tensors on a device that this process lacks.",
    ),
    Signature(
        "model-device-unavailable",
        "know how to restore data location|Storage device not recognized|supported devices include CPU",
        "",
        "The file holds tensors on a kind of device that this torch lacks.",
    ),
    Signature(
        "model-device-baked",
        "Could not run|Found no NVIDIA|not linked with support|invalid device ordinal|ATen_cuda",
        _NO_CUDA_BACKEND + "|Found no NVIDIA|not linked with support for cuda|invalid device ordinal|ATen_cuda",
        "The saved model's code asks for a GPU that this process lacks.",
        near=_SERIALIZED,
        unless=_CUDA_IS_LISTED,
    ),
    Signature(
        "model-device-unavailable",
        "Could not run",
        _NO_CUDA_BACKEND,
        "A model saved on a GPU is being loaded by a torch without CUDA.",
        near=r"(?=.*(?:jit[./](?:_serialization|load)|import_ir_module))",
        unless=_NOT_PYTHON,
    ),
    Signature(
        "libtorch-cuda-unlinked",
        "Could not run",
        rf"(?=Could not run {_FACTORY}){_NO_CUDA_BACKEND}",
        "Not even {0} is registered for CUDA, so libtorch's CUDA library is not loaded.",
        near=_NOT_PYTHON,
        check=_UNLINKED,
    ),
    Signature(
        "cpu-only-build",
        "Could not run",
        rf"(?=Could not run {_FACTORY}){_NO_CUDA_BACKEND}",
        "Not even {0} is registered for CUDA, so this torch has no CUDA.",
        near=_FROM_PYTHON,
        unless=_NOT_PYTHON,
        check="torch.version.cuda is None in a CPU build.",
    ),
    Signature(
        "libtorch-cuda-unlinked",
        "Could not run",
        rf"(?=Could not run {_FACTORY}){_NO_CUDA_BACKEND}",
        "Not even {0} is registered for CUDA, so libtorch's CUDA library is not loaded.",
        unless=_FROM_PYTHON,
        check=_UNLINKED,
    ),
    Signature(
        "libtorch-cuda-unlinked",
        "Could not run",
        _NO_CUDA_BACKEND,
        "{0} has no CUDA kernel, as when only half of a split build is linked.",
        near=rf"(?=.*(?:{_NOT_PYTHON}))(?=.*these backends: \[CPU)",
        unless=_CUDA_IS_LISTED,
        check=_UNLINKED,
    ),
    Signature(
        "libtorch-cuda-unlinked",
        "without ATen_cuda library|not linked with support for cuda",
        "",
        "libtorch's CUDA library is not loaded.",
        near=_NOT_PYTHON,
        check=_UNLINKED,
    ),
    Signature(
        "libtorch-cuda-unlinked",
        "does not support 'CUDA'|Torch device type CUDA did not initialise",
        "",
        "libtorch's CUDA back end is not loaded.",
        check=_UNLINKED,
    ),
    Signature(
        "cpu-only-build",
        "not compiled with CUDA enabled|without ATen_cuda library|not linked with support for cuda|"
        "no attribute '_cuda_|Cannot access accelerator device when none|type torch.cuda.FloatTensor not available",
        "",
        "This torch is built without CUDA.",
        check="torch.version.cuda is None in a CPU build.",
    ),
    Signature(
        "libtorch-cuda-unlinked",
        "without ATen_cuda library|not linked with support for cuda",
        "",
        "In a C++ program this means that the CUDA library is not linked.",
        POSSIBLE,
        check=_UNLINKED,
    ),
    Signature(
        "model-device-unavailable",
        "Could not run",
        r"Could not run '?aten::empty_strided'? with arguments from",
        "Loading a GPU model without CUDA gives this too.",
        POSSIBLE,
        check="It comes from the call that loads the model.",
    ),
    Signature(
        "cpu-only-build",
        "Could not run",
        rf"(?=Could not run {_FACTORY}){_NO_CUDA_BACKEND}",
        "A build without CUDA gives this too.",
        POSSIBLE,
        check="Its lib folder has no torch_cuda library.",
    ),
    Signature(
        "libtorch-cuda-unlinked",
        "Could not run",
        _NO_CUDA_BACKEND,
        "{0} has no CUDA kernel; more often the tensor's layout or type is one that it does not support.",
        POSSIBLE,
        unless=_CUDA_IS_LISTED,
        check="If torch.zeros(1, device='cuda') works, the environment is fine.",
    ),
    Signature(
        "device-hidden",
        "device < num_gpus",
        r"device >= 0 && device < num_gpus",
        "CUDA_VISIBLE_DEVICES was changed after torch had counted the GPUs.",
    ),
    Signature(
        "device-hidden",
        "No CUDA GPUs are available|no CUDA-capable device is detected|CUDA_ERROR_NO_DEVICE|"
        "only supported with GPUs, no GPUs found",
        "",
        "The driver shows this process no GPU, most often because of CUDA_VISIBLE_DEVICES.",
        unless="tensorflow|stream_executor",
        check="If nvidia-smi lists none either, the container or job was given no GPU.",
    ),
    Signature(
        "driver-missing",
        "No CUDA GPUs are available|no CUDA-capable device is detected",
        "",
        "A container or job that was given no GPU gets this too.",
        POSSIBLE,
    ),
    Signature(
        "device-ordinal",
        "Duplicate GPU detected",
        "",
        "Two ranks are on one GPU, as when a node has more ranks than GPUs.",
        POSSIBLE,
        check="Otherwise the program does not call torch.cuda.set_device.",
    ),
    Signature(
        "driver-too-old",
        "device kernel image is invalid",
        "",
        "The kernel was built by a newer toolkit than the driver knows.",
        near="triton",
    ),
    Signature(
        "gpu-unsupported",
        "device kernel image is invalid",
        "",
        "The kernel does not fit this GPU or its driver.",
        POSSIBLE,
    ),
    Signature("windows-dll-failed", "WinError 126|WinError 1114", "", "Windows could not load a DLL.", POSSIBLE),
    Signature(
        "device-ordinal",
        "invalid device ordinal|Invalid device id|cudaErrorInvalidDevice ",
        "",
        "The program asks for a GPU number beyond those that it can see.",
        unless="Error 101:|cudaErrorInvalidDeviceF",
    ),
    Signature(
        "model-version-skew",
        "PyTorch file with version",
        r"PyTorch file with version (\d+), but the (\w+) supported",
        "The file's format ({0}) is beyond the {1} that this torch reads.",
    ),
    Signature(
        "model-version-skew",
        "kMaxSupportedFileFormatVersion|Legacy model format is not supported|"
        "failed closing reader: file not found|Model version must be between|does not match our current schema|"
        "does not match our current SCHEMA|op_version_set",
        "",
        "The model was saved by another version of torch than the one that reads it.",
    ),
    Signature(
        "model-version-skew",
        "Unknown builtin op|similar ops to",
        r"(?:Unknown builtin op:|similar ops to) ((?:aten|prim|quantized)::\w+)",
        "The model uses {0}, which the torch that reads it does not have.",
        unless=r"jit[./]_(script|recursive)|torch\.jit\.script",
    ),
    Signature(
        "model-op-unregistered",
        "Unknown builtin op|similar ops to|No such operator",
        r"(?:Unknown builtin op:|similar ops to|No such operator) (?!(?:aten|prim|quantized)::)(\w+::\w+)",
        "The library that provides {0} is not loaded.",
    ),
    Signature(
        "model-op-unregistered",
        "Unknown type name|We failed to resolve|Couldn't resolve type",
        r"(?:Unknown type name|resolve type) '?(__torch__\.torch\.classes[\w.]+)|"
        r"We failed to resolve (torch\.ops[\w.]+)",
        "The library that provides one of the model's classes or operators is not loaded.",
    ),
    Signature(
        "extension-mismatch",
        "No such operator",
        r"No such operator (torch\w+|xformers)::",
        "If {0} is imported, its compiled part failed to load.",
        POSSIBLE,
    ),
    Signature(
        "model-version-skew",
        "Arguments for call are not valid|Unknown type name|Keyword argument|Expected at most|"
        "expected ) but found|Unknown qualifier",
        "",
        "The saved code uses a form that the torch reading it does not know.",
        near=r"Serialized File|at code/",
    ),
    Signature(
        "model-version-skew",
        "Can't get attribute|has no attribute",
        r"(?:Can't get attribute|torch\._utils' has no attribute) '?(_rebuild_\w+)",
        "The file was saved by a newer torch, which has {0}.",
    ),
    Signature(
        "model-version-skew",
        "is a zip archive (did you mean",
        "",
        "A torch older than 1.6 cannot read this checkpoint.",
    ),
    Signature(
        "model-wrong-format",
        "failed locating file",
        r"failed locating file (constants\.pkl|bytecode\.pkl|archive_format)",
        "The archive has no {0}, so it is not of the kind that this loader reads.",
    ),
    Signature(
        "model-wrong-format",
        "file not found",
        r"file not found: [\w.-]+/(constants\.pkl|bytecode\.pkl|model\.json)",
        "The archive has no {0}, so it is not of the kind that this loader reads.",
    ),
    Signature(
        "model-wrong-format",
        "load persistent id instruction was encountered",
        "",
        "A file of torch.save was given to pickle, or to a torch older than 1.6.",
    ),
    Signature(
        "model-wrong-format",
        'file in archive is not in a subdirectory|Expected hasRecord("version")|'
        "with TorchScript archives passed to|failed locating file data.pkl|failed locating file version",
        "",
        "The file is a zip archive, but not of the kind that this loader reads.",
    ),
    Signature(
        "model-version-skew",
        "failed locating file",
        r"failed locating file (?:constants|bytecode)\.pkl",
        "A model from torch 1.2 or older lacks that record too.",
        POSSIBLE,
    ),
    Signature(
        "model-file-damaged",
        "invalid load key",
        r"invalid load key, '?v\b|Unsupported operand 118",
        "The file is a Git LFS pointer, not the model.",
        check="`git lfs pull` fetches the model.",
    ),
    Signature(
        "model-file-damaged",
        "invalid load key|Unsupported operand",
        r"invalid load key, '?<|Unsupported operand 60\b",
        "The file is a web page, not the model.",
    ),
    Signature("model-file-damaged", "Unsupported operand 118", "", "The file is a Git LFS pointer, not the model."),
    Signature(
        "model-file-damaged",
        "failed finding central directory|PytorchStreamReader failed reading|"
        "failed locating file data/|unexpected EOF, expected|storage has wrong size|storage has wrong byte size|"
        "MetadataIncompleteBuffer|HeaderTooSmall|HeaderTooLarge|InvalidHeaderDeserialization",
        "",
        "The file is cut short, damaged, or not a model at all.",
    ),
    Signature(
        "model-file-damaged",
        "Ran out of input|pickle data was truncated|invalid load key|EOFError",
        "",
        "The file is empty, cut short or damaged.",
        near=_LOADING,
    ),
    Signature(
        "model-file-damaged",
        "Ran out of input|pickle data was truncated|invalid load key",
        "",
        "If this pickle is a model, it is empty, cut short or damaged.",
        POSSIBLE,
    ),
    Signature(
        "model-version-skew",
        "is missing value for argument|Expected at most",
        r"aten::\w+.{0,400}?(?:is missing value for argument|Expected at most)",
        "In a saved model, this means that another version of torch wrote it.",
        POSSIBLE,
        check="In code that is being scripted, it is a wrong call.",
    ),
    Signature(
        "model-wrong-format",
        "Invalid magic number; corrupt file",
        "",
        "The file is a pickle that torch.save did not write.",
    ),
    Signature(
        "model-wrong-format",
        "failed finding central directory|invalid load key",
        "",
        "A sound file of another format gives this too.",
        POSSIBLE,
    ),
    Signature(
        "torchscript-removed",
        "torch.jit",
        r"module '?torch\.jit'? has no attribute '?((?:script|trace|load|save|freeze|"
        r"fork|wait|interface|optimize_for_inference|set_fusion_strategy|script_method|trace_module))\b",
        "torch 2.16 has removed torch.jit.{0}.",
    ),
    Signature(
        "torchscript-removed",
        "torch.jit",
        r"cannot import name '?(script\w*|trace\w*|load|save|freeze)'? from '?torch\.jit'",
        "torch 2.16 has removed torch.jit.{0}.",
    ),
    Signature("fuser-failed", "LLVM Backend not found", "", "CPU fusion is on, but this torch has no LLVM."),
    Signature(
        "fuser-failed", "Failed to compile a fused CPU kernel", "", "The legacy CPU fuser has no working C++ compiler."
    ),
    Signature(
        "fuser-failed",
        "No data type found for scalar type|CudaFusionGuard|FALLBACK path has been taken|"
        "Failed to compile the kernel|UNSUPPORTED DTYPE|MALFORMED INPUT|UNIMPLEMENTED LOWERING|LLVM ERROR",
        "",
        "TorchScript's fuser failed on code that is valid unfused.",
        near=r"TorchScript|jit|fus|tensorexpr|No data type",
    ),
    Signature(
        "fuser-failed",
        "INTERNAL ASSERT FAILED",
        r"INTERNAL ASSERT FAILED at \S*(?:codegen|fuser|tensorexpr)\S*",
        "TorchScript's fuser failed on code that is valid unfused.",
    ),
    Signature(
        "fuser-failed",
        "nvrtc compilation failed|CUDA NVRTC compile error|default_program(",
        "",
        "A kernel that the fuser wrote did not compile.",
        unless="nvrtc-builtins|--gpu-architecture|jiterator",
    ),
    Signature(
        "model-device-baked",
        "on the same device|not at the same device|should be the same",
        "",
        "Tracing fixed a device in the model's code, which moving the weights does not change.",
        POSSIBLE,
        near=_SERIALIZED + "|Traceback of TorchScript",
        check="`torchguard inspect MODEL` lists the devices in its code; with none, an input is on the wrong device.",
    ),
    Signature(
        "model-device-baked",
        "Expected all tensors to be on the same device|not at the same device",
        "",
        "Usually a tensor was not moved; only in a traced or exported model can a baked device cause it.",
        POSSIBLE,
        check="`torchguard inspect MODEL` lists the devices in a model's code.",
    ),
    Signature(
        "library-conflict",
        "CUBLAS_STATUS_",
        r"(CUBLAS_STATUS_(?:INVALID_VALUE|NOT_INITIALIZED|NOT_SUPPORTED|"
        r"EXECUTION_FAILED|INTERNAL_ERROR))",
        "{0} can come from a cuBLASLt of another release, or from a bad index or size.",
        POSSIBLE,
        unless=_OWN_BUG,
        check="If a plain matrix product fails too, it is the library.",
    ),
    Signature(
        "cudnn-mismatch",
        "CUDNN_STATUS_NOT_INITIALIZED|unable to find an engine|Unable to find a valid cuDNN|"
        "CUDNN_STATUS_EXECUTION_FAILED|CUDNN_STATUS_INTERNAL_ERROR",
        "",
        "This can come from another cuDNN on the library path, or from a full GPU.",
        POSSIBLE,
        unless=_OWN_BUG,
        check="If a small convolution fails too, it is the library.",
    ),
)
