"""AArch64 code that Ulna has linked, run under QEMU."""

import pytest

import ulna
from tests.tools.export import native
from ulna.native import toolchain
from ulna.native.linker import link

LOADER = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/mman.h>
    int main(int count, char **arguments) {
        char *image = mmap(0, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(image, fread(image, 1, 1 << 20, stdin), PROT_READ | PROT_EXEC);
        printf("%ld", ((long (*)(long))(image + atol(arguments[1])))(1));
    }
"""
WIDTHS = (8, 16, 32, 64, 128)


def arm_object(text):
    return toolchain.object_file(text, "aarch64-unknown-linux-gnu", "generic", "+neon")


def test_calls_and_constants_of_every_width_are_reached_across_pages(tmp_path):
    text = "@gap = internal constant [21000 x i8] zeroinitializer\n"
    text += "@table = internal constant [2 x i64] [i64 0, i64 1000]\n"
    text += "".join(f"@c{n} = internal constant <{n // 8} x i8> splat (i8 {n // 8})\n" for n in WIDTHS)
    loads = "".join(
        f"%v{n} = load volatile <{n // 8} x i8>, ptr @c{n}\n%b{n} = extractelement <{n // 8} x i8> %v{n}, i64 0\n"
        f"%w{n} = zext i8 %b{n} to i64\n%s{n} = add i64 %s{n // 2}, %w{n}\n"
        for n in WIDTHS
    )
    text += f"""
        define i64 @sum(i64 %i) {{
            %p = getelementptr i64, ptr @table, i64 %i
            %s4 = load i64, ptr %p
            {loads} ret i64 %s128
        }}
        define i64 @jump(i64 %i) {{ %r = tail call i64 @sum(i64 %i) ret i64 %r }}
        define i64 @start(i64 %i) {{ %r = call i64 @jump(i64 %i) ret i64 %r }}
    """
    image = bytearray(5000)
    start = link(arm_object(text), image)["start"]
    (tmp_path / "loader.c").write_text(LOADER)
    loader = native.link("aarch64", tmp_path / "loader", tmp_path / "loader.c")
    assert native.call(*native.emulator("cortex-a53"), loader, start, input=image) == b"1031"


def test_a_call_to_a_library_is_refused():
    text = "declare void @other()\ndefine void @f() { call void @other() ret void }"
    with pytest.raises(ulna.DeviceError, match="refers to 'other'"):
        link(arm_object(text), bytearray())
