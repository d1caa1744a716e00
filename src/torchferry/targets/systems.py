"""The object formats, architectures and operating systems that targets share."""

from dataclasses import replace

from torchferry.targets.target import ApplePlatform, Architecture, ObjectFormat, System

# Windows requires these, and crash reports need them; Apple's follow the frame pointer.
_UNWIND_TABLES = "-fasynchronous-unwind-tables"
MACHO = ObjectFormat(
    name="macho",
    library_file="lib{}.dylib",
    # Only of files that end in ".so" do Briefcase and CPython's testbed make frameworks for iOS,
    # and does Flet merge the two architectures of macOS.
    wheel_library_file="lib{}.so",
    flags=("-fPIC",),
    symbol_prefix="_",
    hide_directive=".private_extern",
    weights_section="__TEXT,__weights",
    weights_alignment=14,
)
ELF = ObjectFormat(
    name="elf",
    library_file="lib{}.so",
    wheel_library_file="lib{}.so",
    flags=("-fPIC", _UNWIND_TABLES),
    symbol_prefix="",
    hide_directive=".hidden",
    weights_section='.rodata.weights,"a"',
    weights_alignment=14,
)
PE = ObjectFormat(
    name="pe",
    library_file="{}.dll",
    wheel_library_file="{}.dll",
    flags=(_UNWIND_TABLES,),
    symbol_prefix="",
    hide_directive=".globl",
    weights_section='.weights,"dr"',
    weights_alignment=12,  # A section cannot be aligned beyond the page.
)

ARM64 = Architecture(
    name="arm64",
    # Outlined atomics live in a compiler runtime, and none is linked.
    flags=("-mcpu={cpu}", "-mno-outline-atomics"),
    gnu_triple="aarch64-linux-gnu",
    dynamic_linker="/lib/ld-linux-aarch64.so.1",
    debian_name="arm64",
)
ARMV7 = Architecture(
    name="armv7",
    flags=(
        *("-mfpu=neon", "-mfloat-abi=softfp", "-meabi", "gnu"),  # the last: plain memcpy
        # This NEON takes subnormal numbers for zero, even in comparisons.
        *("-fno-vectorize", "-fno-slp-vectorize"),
    ),
    gnu_triple="arm-linux-gnueabi",
    dynamic_linker="/lib/ld-linux.so.3",
    debian_name="armel",  # Like Android, it passes floats in integer registers.
)
X86_64 = Architecture(
    name="x86_64",
    flags=("-march={cpu}", "-mtune=generic"),
    gnu_triple="x86_64-linux-gnu",
    dynamic_linker="/lib64/ld-linux-x86-64.so.2",
    debian_name="amd64",
)

_IPHONE = ApplePlatform(
    number=2,
    sdk="iPhoneOS",
    sdk_version=(18, 0),
    swift_name="iOS",
    pod_name="ios",
    deployment_target="15.0",
    minimum_os_key="MinimumOSVersion",
    version_folder="",
    is_simulator=False,
    is_device=True,
)
_SIMULATOR = replace(_IPHONE, number=7, sdk="iPhoneSimulator", is_simulator=True, is_device=False)
_MAC = ApplePlatform(
    number=1,
    sdk="MacOSX",
    sdk_version=(15, 0),
    swift_name="macOS",
    pod_name="osx",
    deployment_target="12.0",
    minimum_os_key="LSMinimumSystemVersion",
    version_folder="Versions/A/",
    is_simulator=False,
    is_device=False,
)
IOS = System(
    name="ios", format=MACHO, is_mobile=True, python_names=("posix", "ios", "iOS"), apple=_IPHONE
)
IOS_SIMULATOR = replace(IOS, name="ios-sim", apple=_SIMULATOR)
MACOS = System(
    name="macos",
    format=MACHO,
    is_mobile=False,
    python_names=("posix", "darwin", "Darwin"),
    apple=_MAC,
)
ANDROID = System(
    name="android",
    format=ELF,
    is_mobile=True,
    python_names=("posix", "android", "Android"),
    apple=None,
)
LINUX = System(
    name="linux", format=ELF, is_mobile=False, python_names=("posix", "linux", "Linux"), apple=None
)
WINDOWS = System(
    name="windows", format=PE, is_mobile=False, python_names=("nt", "win32", "Windows"), apple=None
)
