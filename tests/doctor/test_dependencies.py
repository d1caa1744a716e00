"""Dependencies and their symbols, as each loader resolves them."""

import subprocess
import sys

import pytest

from tests.support.binaries import (
    HOMEBREW_OPENMP,
    apk_of,
    findings,
    folder_of,
    framework,
    ios_library,
    ipa_of,
    library,
    only,
    verdicts,
    wheel_of,
    zip_of,
)
from tests.support.needs import tool
from torchferry.doctor import Options, audit, system_libraries

MAC, LINUX, ANDROID, WINDOWS = "macos-arm64", "linux-x86_64", "android-arm64", "windows-x86_64"


def test_homebrews_openmp_is_asked_for_while_a_copy_lies_beside(tmp_path):
    openmp = library(MAC, HOMEBREW_OPENMP, "omp_get_max_threads")
    torch = library(MAC, "@rpath/libtorch_cpu.dylib", "add", "omp_get_max_threads", (openmp,))
    lantern = library(MAC, "liblantern.dylib", "", "add", (torch,), "-rpath @loader_path")
    files = {"liblantern.dylib": lantern, "libtorch_cpu.dylib": torch, "libomp.dylib": openmp}
    folder = folder_of(tmp_path / "lib", files)
    for path in (folder, folder / "liblantern.dylib"):
        line = only(path, MAC)
        assert line.startswith("error absolute-dependency libtorch_cpu.dylib: It asks for /opt/")
        assert "a copy lies at libomp.dylib. Refer to it as @loader_path/libomp.dylib" in line
    report = audit([folder], Options())
    assert report.lines == [
        "lib, for macos-arm64:",
        "  liblantern.dylib",
        "    @rpath/libtorch_cpu.dylib => libtorch_cpu.dylib",
        f"      {HOMEBREW_OPENMP} => NOT FOUND, though a copy is at libomp.dylib",
    ]
    assert [row["status"] for row in report.data["dependencies"]] == ["bundled", "unreachable"]


def test_two_openmp_runtimes(tmp_path):
    files = {"a/libomp.dylib": library(MAC, "libomp.dylib")}
    assert not findings(folder_of(tmp_path, files))
    line = only(folder_of(tmp_path, {"b/libiomp5.dylib": library(MAC, "libiomp5.dylib")}))
    assert line.startswith("warning two-openmp-runtimes")
    assert "a/libomp.dylib, b/libiomp5.dylib" in line


def test_dyld_hands_rpaths_down_and_anchors_each_at_its_owner(tmp_path):
    leaf = library(MAC, "@rpath/libleaf.dylib")
    middle = library(MAC, "@loader_path/sub/libmiddle.dylib", needs=(leaf,))
    top = library(MAC, "top", needs=(middle,), flags="-rpath @loader_path/far")
    files = {"top.so": top, "sub/libmiddle.dylib": middle}
    assert not findings(folder_of(tmp_path / "a", {**files, "far/libleaf.dylib": leaf}))
    line = only(folder_of(tmp_path / "b", {**files, "sub/far/libleaf.dylib": leaf}))
    assert "error unreachable-dependency sub/libmiddle.dylib" in line
    assert "the loader tries only far/libleaf.dylib" in line
    intel = library("macos-x86_64", "sample")
    top_file = folder_of(tmp_path / "c", {**files, "far/libleaf.dylib": intel}) / "top.so"
    assert "tries only far/libleaf.dylib (built for macos-x86_64)" in only(top_file)


@pytest.mark.parametrize("fixups", ["-fixup_chains", "-no_fixup_chains"])
def test_dyld_takes_a_symbol_only_from_the_library_that_is_named(fixups, tmp_path):
    name = "@loader_path/liba.dylib"
    other = library(MAC, "@loader_path/libb.dylib", "wanted")
    needs = (library(MAC, name, "wanted optional"), other)
    files = {
        "top.so": library(MAC, "top", "", "wanted optional?", needs, fixups),
        "libb.dylib": other,
    }
    line = only(folder_of(tmp_path, {**files, "liba.dylib": library(MAC, name)}))
    assert "error missing-symbol top.so: It imports wanted from liba.dylib," in line
    umbrella = library(MAC, name, needs=(other,), flags="-reexport_library")
    assert "error missing-symbol" not in verdicts(folder_of(tmp_path, {"liba.dylib": umbrella}))


def test_a_weak_library_may_be_absent_and_a_bundle_cannot_be_linked(tmp_path):
    needs = (library(MAC, "@loader_path/liba.dylib"),)
    files = {"top.so": library(MAC, "top", needs=needs, flags="-weak_library")}
    assert not findings(folder_of(tmp_path, files))
    files = {"top.so": library(MAC, "top", needs=needs)}
    assert verdicts(folder_of(tmp_path, files)) == ["error missing-dependency"]
    files = {"liba.dylib": library(MAC, "", flags="-bundle")}
    assert verdicts(folder_of(tmp_path, files)) == ["error not-a-library"]


def test_an_app_lends_its_rpaths_and_must_embed_what_it_links(tmp_path):
    base = ios_library("base")
    files = framework("kit", kit := ios_library("kit", needs=(base,)))
    assert not findings(ipa_of(tmp_path, {**files, **framework("base", base)}, needs=(kit,)))
    line = only(ipa_of(tmp_path, files, needs=(kit,)))
    assert "error missing-dependency" in line
    assert "Embed base.framework" in line
    alone = folder_of(tmp_path, files) / "Frameworks/kit.framework"
    assert verdicts(alone) == ["warning missing-dependency"]


def linux_chain(top_flags, middle_flags="", leaf_exports="leaf", leaf_flags="", linked_flags=""):
    linked = library(LINUX, "libleaf.so", "leaf", flags=linked_flags)
    middle = library(LINUX, "libmiddle.so", "middle", "leaf", (linked,), middle_flags)
    return {
        "top.so": library(LINUX, "top.so", "", "middle", (middle,), top_flags),
        "libs/libmiddle.so": middle,
        "libs/libleaf.so": library(LINUX, "libleaf.so", leaf_exports, flags=leaf_flags),
    }


RPATH, RUNPATH = "--disable-new-dtags -rpath $ORIGIN/libs", "-rpath ${ORIGIN}/libs"
V1, V2 = "--version-script V1.map", "--version-script V2.map"
ON_GLIBC = {
    "an RPATH is handed down": ((RPATH,), None),
    "a RUNPATH is not": ((RUNPATH,), "unreachable-dependency"),
    "each has a RUNPATH": ((RUNPATH, "-rpath $ORIGIN"), None),
    "a RUNPATH hides the RPATHs above": ((RPATH, "-rpath /nowhere"), "unreachable-dependency"),
    "no search path": (("", "-rpath $ORIGIN"), "unreachable-dependency"),
    "a symbol is gone": ((RPATH, "", "other"), "missing-symbol"),
    "the version is there": ((RPATH, "", "leaf", V1, V1), None),
    "the version is another": ((RPATH, "", "leaf", V2, V1), "missing-symbol"),
    "a versioned symbol is gone": ((RPATH, "", "other", V1, V1), "missing-symbol"),
}


@pytest.mark.parametrize("case", ON_GLIBC)
def test_glibc_itself_agrees(case, tmp_path):
    arguments, rule = ON_GLIBC[case]
    folder_of(tmp_path, linux_chain(*arguments))
    assert verdicts(tmp_path, LINUX) == ([f"error {rule}"] if rule else [])
    code = "import _ctypes, sys; _ctypes.dlopen(sys.argv[1])"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code, tmp_path / "top.so"], capture_output=True
    )
    assert (done.returncode == 0) == (rule is None), done.stderr


def test_musl_hands_down_a_runpath_too(tmp_path):
    assert not findings(wheel_of(tmp_path, "musllinux_1_2_x86_64", linux_chain(RUNPATH)))


def test_a_copy_that_python_may_load_first_is_a_warning(tmp_path):
    files = {**linux_chain(RUNPATH), "pkg/__init__.py": b"ctypes.CDLL(here / 'libleaf.so')"}
    wheel = wheel_of(tmp_path, "manylinux2014_x86_64", files)
    assert verdicts(wheel) == ["warning unreachable-dependency"]


def test_a_required_package_may_supply_what_the_wheel_never_had(tmp_path):
    files = linux_chain(RPATH)
    del files["libs/libleaf.so"]

    def verdict(**more):
        return verdicts(wheel_of(tmp_path, "manylinux2014_x86_64", files, **more))

    assert verdict(requires="torch") == ["warning missing-dependency"]
    assert verdict() == ["error missing-dependency"]
    assert verdict(requires="torch; extra == 'gpu'") == ["error missing-dependency"]
    assert verdict(requires="torch", lost=["libs/libleaf.so"]) == ["error missing-dependency"]


def test_a_relative_path_may_lead_into_a_required_package(tmp_path):
    for name, severity in (("../torch/liba.dylib", "warning"), (".dylibs/liba.dylib", "error")):
        files = {"pkg/a.so": library(MAC, "a", needs=(library(MAC, f"@loader_path/{name}"),))}
        wheel = wheel_of(tmp_path, "macosx_11_0_arm64", files, requires="torch")
        assert verdicts(wheel) == [f"{severity} missing-dependency"]


def test_r_and_the_distribution_supply_a_linux_package(tmp_path):
    needs = r, _ = library(LINUX, "libR.so"), library(LINUX, "libtcl8.6.so")
    files = {"lib/libR.so": r, "library/a/libs/a.so": library(LINUX, "a.so", needs=needs)}
    line = only(folder_of(tmp_path, files))
    assert "warning missing-dependency library/a/libs/a.so: It needs libtcl8.6.so, which" in line


def test_a_wheels_data_folder_is_seen_as_it_is_installed(tmp_path):
    files = linux_chain(RPATH)
    files["pkg-1.data/platlib/top.so"] = files.pop("top.so")
    assert not findings(wheel_of(tmp_path, "manylinux2014_x86_64", files))


def test_links_are_followed_on_disk_and_in_archives(tmp_path):
    files = linux_chain(RPATH)
    files["store/leaf-1.2"] = files.pop("libs/libleaf.so")
    folder = folder_of(tmp_path / "a", files)
    (folder / "libs/libleaf.so").symlink_to("../store/leaf-1.2")
    assert not findings(folder)
    assert not findings(folder / "top.so")
    subprocess.run(
        [tool("cmake"), "-E", "tar", "cf", "../a.zip", "--format=zip", "."], cwd=folder, check=True
    )
    assert not findings(tmp_path / "a.zip")
    (folder / "libs/libleaf.so").unlink()
    (folder / "libs/libleaf.so").symlink_to("libleaf.so")
    assert verdicts(folder) == ["error missing-dependency"]


def test_the_interpreters_symbols_are_global_on_linux_and_not_on_android(tmp_path):
    def module(target, *needs):
        return {"pkg/a.so": library(target, "a.so", "", "PyModule_Create2 strlen", needs)}

    assert not findings(wheel_of(tmp_path, "manylinux2014_x86_64", module(LINUX)))
    line = only(wheel_of(tmp_path, "android_24_arm64_v8a", module(ANDROID)))
    assert "error missing-symbol pkg/a.so: It imports PyModule_Create2, which" in line
    assert "Link it to libpython" in line
    linked = module(ANDROID, library(ANDROID, "libpython3.13.so"))
    assert not findings(wheel_of(tmp_path, "android_24_arm64_v8a", linked))


def test_an_android_app_must_bring_all_but_the_public_libraries(tmp_path):
    cpp, log = library(ANDROID, "libc++_shared.so", "_Znwm"), library(ANDROID, "liblog.so")
    own = library(ANDROID, "liba.so", "", "_Znwm __android_log_write", (cpp, log))
    files = {"lib/arm64-v8a/liba.so": own}
    assert not findings(apk_of(tmp_path, {**files, "lib/arm64-v8a/libc++_shared.so": cpp}))
    assert "error missing-dependency lib/arm64-v8a/liba.so: It needs libc++_shared.so" in only(
        apk_of(tmp_path, files)
    )
    older = {**files, "lib/arm64-v8a/libc++_shared.so": library(ANDROID, "libc++_shared.so")}
    assert "It imports _Znwm, which nothing" in only(apk_of(tmp_path, older))
    aar = zip_of(tmp_path / "a.aar", {"jni/arm64-v8a/liba.so": own})
    assert verdicts(aar) == ["warning missing-dependency"]


def test_android_ignores_an_rpath(tmp_path):
    leaf = library(ANDROID, "libleaf.so")
    for flags, expected in ((RUNPATH, []), (RPATH, ["error unreachable-dependency"])):
        files = {
            "top.so": library(ANDROID, "top.so", "", "", (leaf,), flags),
            "libs/libleaf.so": leaf,
        }
        assert verdicts(folder_of(tmp_path, files), ANDROID) == expected


def test_windows_ignores_case_and_binds_by_name_or_number(tmp_path):
    needs = ("HELPER.dll,named,numbered @2 NONAME", "KERNEL32.dll,Sleep", "python312.dll,Py_Main")
    top = library(WINDOWS, "top", "", "named numbered Sleep Py_Main", needs)
    helper = library(WINDOWS, "helper", "named other")
    folder_of(tmp_path / "a", {"top.pyd": top, "Helper.DLL": helper})
    assert not findings(tmp_path / "a")
    assert not findings(tmp_path / "a/top.pyd")
    folder_of(tmp_path / "a", {"Helper.DLL": library(WINDOWS, "helper", "other")})
    assert "It imports #2, named from Helper.DLL" in only(tmp_path / "a")
    apart = {"pkg/top.pyd": top, "pkg.libs/helper.dll": helper}
    assert verdicts(wheel_of(tmp_path, "win_amd64", apart)) == ["error unreachable-dependency"]
    apart["pkg/__init__.py"] = b"os.add_dll_directory(libs)"
    assert not findings(wheel_of(tmp_path, "win_amd64", apart))


def test_windows_lacks_the_visual_c_runtime_and_may_lack_a_delayed_dll(tmp_path):
    needs = ("MSVCP140.dll,a", "VCRUNTIME140.dll,b", "late.dll,c")
    flags = "-delayload:late.dll"
    files = {"pkg/a.pyd": library(WINDOWS, "a", "__delayLoadHelper2", "a b c", needs, flags)}
    assert "It needs msvcp140.dll, which" in only(wheel_of(tmp_path, "win_amd64", files))


def test_zigs_table_of_glibcs_symbols_is_read_to_its_end():
    symbols = system_libraries.c_library_symbols()
    assert {"strlen", "sinf", "pthread_create", "environ", "stdout", "strlcpy"} <= symbols
    assert all(name.lstrip(".").isidentifier() for name in symbols)


def test_r_for_macos_supplies_its_fortran_runtime(tmp_path):
    home = "/Library/Frameworks/R.framework/Versions/4.4-arm64/Resources"
    for path, expected in (("lib", []), ("library/other/lib", ["error absolute-dependency"])):
        needs = (library(MAC, f"{home}/{path}/libgfortran.5.dylib"),)
        folder_of(tmp_path, {"a.so": library(MAC, "a", needs=needs)})
        assert verdicts(tmp_path) == expected
