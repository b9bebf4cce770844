"""Compiles hooks as users would."""

from cupatch.installed import INCLUDE_FOLDER, installed_file
from tests.support import tools

EXAMPLES = tools.ROOT / "examples"


def compile_hook(output, source, *flags):
    compiler = "g++" if str(source).endswith(".cpp") else "gcc"
    includes = f"-I{installed_file(INCLUDE_FOLDER)}", f"-I{tools.cuda_folder()}/include"
    options = "-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    tools.run([compiler, *options, *includes, "-o", output, tools.PROGRAMS / source, *flags])
    return output
