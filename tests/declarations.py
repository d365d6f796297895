"""Compares a header in which a device declares part of a vendor's API with the vendor's own.

Each declaration gives facts, as C expressions. Two programs print them, one with each header.
A declaration of an unknown form raises, so that none goes unchecked.
"""

import re
import subprocess

ENUM = re.compile(r"(?:typedef )?enum\b[^{]*\{(.*)\} ?(\w*)")
STRUCT = re.compile(r"typedef struct\b[^{]*\{(.*)\} ?(\w+)")
HANDLE = re.compile(r"typedef struct \w+ ?\* ?(\w+)")
PADDING = "unused"  # Starts each name that is not the vendor's.


def output_of(head, statements, flags, folder):
    source = f"#include <stdio.h>\n#include <stddef.h>\n{head}\nint main(void) {{\n{statements}\n}}"
    command = ["cc", *flags, "-x", "c", "-", "-o", folder / "program"]
    subprocess.run(command, input=source, text=True, check=True)
    return subprocess.check_output([folder / "program"], text=True).splitlines()


def split(text, separator):
    """Outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "({[") - (character in ")}]")
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def declared_names(declaration):
    """Those in `int a, *b[2]`, `int a(int)`, `int (*a)(int)`, or an anonymous struct or union."""
    if inner := re.fullmatch(r"(?:struct|union) ?\{(.*)\}", declaration):
        return [name for member in split(inner[1], ";") for name in declared_names(member)]
    name = re.compile(r"[^(\[]*?(?:\(\*)?(\w+) ?(?:$|\[|\)|\((?!\*))")
    return [name.match(declarator)[1] for declarator in split(declaration, ",")]


def measures(name):
    return [f"sizeof({name})", f"_Alignof({name})", f"__builtin_classify_type(({name}){{0}})"]


def same_type(left, right):
    return f"__builtin_types_compatible_p(__typeof__({left}), __typeof__({right}))"


def facts_of(declaration):
    """The facts, and a copy of the declaration under other names, to compare types with."""
    if declaration.startswith(f"struct {PADDING}"):
        return [], ""
    if found := ENUM.fullmatch(declaration):
        constants = [re.match(r"\w+", item)[0] for item in split(found[1], ",")]
        return constants + (measures(found[2]) if found[2] else []), ""
    if found := HANDLE.fullmatch(declaration):
        return measures(found[1]), ""
    if found := STRUCT.fullmatch(declaration):
        body, struct = found.groups()
        facts = measures(struct)
        for field in declared_names(f"struct {{{body}}}"):
            if not field.startswith(PADDING):
                member, copy = f"(({struct} *)0)->{field}", f"((struct copy_{struct} *)0)->{field}"
                facts += [f"offsetof({struct}, {field})", f"sizeof({member})"]
                facts += [same_type(member, copy)]
        return facts, f"struct copy_{struct} {{{body}}};"
    assert "{" not in declaration, f"cannot check `{declaration}`"
    names = declared_names(declaration)
    copy = re.sub(rf"(?<!struct )\b({'|'.join(names)})\b", r"copy_\1", declaration)
    return [same_type(name, f"copy_{name}") for name in names], f"{copy};"


def own_lines(header):
    """Preprocessed, with its #defines and without what it includes."""
    is_own = False
    for line in subprocess.check_output(["cc", "-E", "-dD", header], text=True).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            is_own = marker[1] == str(header)
        elif is_own:
            yield line


def differences(header, includes, flags, folder):
    """The facts of `header` that `includes` contradict. A name that they lack does not compile."""
    lines = list(own_lines(header))
    facts = re.findall(r"^#define (\w+) +\S", "\n".join(lines), re.MULTILINE)
    code = " ".join(word for line in lines if not line.startswith("#") for word in line.split())
    statements = []
    for declaration in split(code, ";"):
        more, copy = facts_of(declaration)
        facts += more
        statements.append(copy)
    statements += [f'printf("%lld\\n", (long long)({fact}));' for fact in facts]
    ours, theirs = (
        output_of(head, "\n".join(statements), flags, folder)
        for head in (f'#include "{header}"', includes)
    )
    assert facts
    return [
        f"{fact}: {a}, not {b}" for fact, a, b in zip(facts, ours, theirs, strict=True) if a != b
    ]
