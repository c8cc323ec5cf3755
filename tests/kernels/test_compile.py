"""Every kernel compiles with NVRTC, to the signature that the simulated launches are checked by."""

import re
import sys
from importlib import resources

import pytest

from nattack_core.kernels import bank, fields, gaps, launch, votes
from tests.support import simulated_gpu

FILES = sorted(
    f.name[:-3] for f in resources.files("nattack_core.kernels").iterdir() if f.name.endswith(".cu")
)
pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="there is no NVRTC for macOS")


def to_ptx(code, architecture):
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernels.cu", 0, [], [])
    flags = [flag.encode() for flag in (*launch.OPTIONS, "-ftz=true", f"-arch={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (int(status), log.decode().strip("\0 \n")) == (0, "")
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.decode()


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_compiles_without_warnings_or_double_precision(file, architecture):
    assert ".f64" not in to_ptx(launch.source(file), architecture)


@pytest.mark.parametrize("file", FILES)
def test_nvrtc_and_the_simulation_see_the_same_parameters(file, compiler):
    code = launch.source(file)
    entries = dict(re.findall(r"\.entry (\w+)\((.*?)\)", to_ptx(code, "sm_75"), re.S))
    assert sorted(entries) == sorted(simulated_gpu.kernel_names(code))
    for kernel, parameters in entries.items():
        widths = {"float32": "32", "int32": "32"}
        expected = [widths.get(kind, "64") for kind in simulated_gpu.signature(code, kernel)]
        assert re.findall(r"\.param \.[usfb](\d+)", parameters) == expected


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (launch, "THREADS"),
        (gaps, "GAPS"),
        (bank, "MEMORY"),
        (fields, "MAX_AREA"),
        (votes, "MOST_VOTES"),
    ],
)
def test_constants_are_the_same_in_python_and_cuda(module, name):
    assert f"#define {name} {getattr(module, name)}\n" in "".join(map(launch.source, FILES))
