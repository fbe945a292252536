"""Rewrites WGSL to behave as on a driver that assumes that there is no infinity and no NaN.

WGSL lets an expression that yields one have any value. Here it has a small one of the other sign. The
software adapters follow IEEE 754, so that they show no fault of this kind by themselves.
"""

import re
from collections import ChainMap
from typing import NamedTuple

_TYPE = r"\b(?:vec\d|bitcast|array|atomic)<(?:[^<>]|<[^<>]*>)*>"
_NUMBER = r"0x[\da-f.]+(?:p[-+]?\d+)?[fiu]?|\d[\d.]*(?:e[-+]?\d+)?[fiu]?"
_TOKEN = re.compile(rf"{_TYPE}|{_NUMBER}|\w+|<<=?|>>=?|&&|\|\||\+\+|--|[-+*/%&|^<>=!]=|\S")
_LEVELS = ["||", "&&", "|", "^", "&", "== != < > <= >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_KEYWORDS = {"if", "else", "while", "loop", "return", "break", "continue", "continuing", ";", ")", "++", "--"}
_STAND_INS = "".join(
    f"""fn indeterminate{width}(x: {floats}) -> {floats} {{
      let bits = bitcast<{words}>(x);
      let other = bitcast<{floats}>((~bits & {words}(0x80000000u)) | {words}(0x40e00000u));
      return select(x, other, (bits & {words}(0x7f800000u)) == {words}(0x7f800000u));
    }}"""
    for width, floats, words in [(1, "f32", "u32"), *((n, f"vec{n}<f32>", f"vec{n}<u32>") for n in (2, 3, 4))]
)


class _Expression(NamedTuple):
    text: str
    kind: object = None
    """The number of floats, a list with an array's element, a structure's fields, or None for the rest."""
    is_finite: bool = False

    def finite(self):
        if self.is_finite or not isinstance(self.kind, int):
            return self
        return _Expression(f"indeterminate{self.kind}({self.text})", self.kind, True)


def _widest(operands):
    return max((x.kind for x in operands if isinstance(x.kind, int)), default=None)


class _Rewriter:
    def __init__(self, source, moves_are_exact):
        self.moves_are_exact = moves_are_exact
        self.aliases = dict(re.findall(r"alias (\w+) = ([^;]+);", source))
        self.structures = dict(re.findall(r"struct (\w+) \{([^}]*)\}", source))
        self.results = dict(re.findall(r"fn (\w+)\([^{]*?\)(?: -> ([^{]+?))? \{", source))
        self.names = ChainMap(self.fields(",".join(re.findall(r"var<[^>]*> ([^;]+);", source))))
        self.names.update(dict.fromkeys(re.findall(r"const (\w+) = [-\w]+\.", source), 1))

    def fields(self, text):
        return {name: self.kind(kind) for name, kind in re.findall(rf"(\w+): ({_TYPE}|\w+)", text)}

    def kind(self, name):
        if name in self.aliases:
            return self.kind(self.aliases[name])
        if name in self.structures:
            return self.fields(self.structures[name])
        if found := re.fullmatch(r"array<(.*?)(, *\w+)?>", name):
            return [self.kind(found[1])]
        return int(name[3]) if re.fullmatch(r"vec\d<f32>", name) else 1 if name == "f32" else None

    def take(self, *symbols):
        return self.tokens.pop() if self.tokens[-1] in symbols else None

    def function(self, head, rest):
        """The rewritten function, from its head and from a text that starts with its body."""
        self.tokens, outside, pieces = _TOKEN.findall(rest)[::-1], self.names, [head]
        self.names = self.names.new_child(self.fields(head))
        depth = len(self.names.maps)
        while len(pieces) == 1 or len(self.names.maps) > depth:
            pieces.append(self.statement_piece())
        self.names = outside
        return " ".join(pieces)

    def statement_piece(self):
        if brace := self.take("{", "}"):
            self.names = self.names.new_child() if brace == "{" else self.names.parents
            return brace
        if self.take("for"):
            return f"for {self.take('(')}"
        if keyword := self.take(*_KEYWORDS):
            return keyword
        if keyword := self.take("let", "var"):
            name, declared = self.tokens.pop(), self.take(":") and self.tokens.pop()
            value = self.take("=") and self.expression()
            self.names[name] = self.kind(declared) if declared else value.kind
            return (
                f"{keyword} {name}{f': {declared}' if declared else ''}{f' = {value.text}' if value else ''}"
            )
        before = self.tokens.copy()
        left = self.expression()
        target = " ".join(before[len(self.tokens) :][::-1])
        if self.take("="):
            return f"{target} = {self.expression().text}"
        if symbol := self.take("+=", "-=", "*=", "/=", "|=", "&=", "^=", "<<=", ">>="):
            right = self.expression()
            return f"{target} = {self.binary(left, symbol[:-1], right._replace(text=f'({right.text})')).text}"
        return left.text

    def expression(self, level=0):
        left = self.operand()
        while _PRECEDENCE.get(self.tokens[-1], -1) >= level:
            symbol = self.tokens.pop()
            left = self.binary(left, symbol, self.expression(_PRECEDENCE[symbol] + 1))
        return left

    def binary(self, left, symbol, right):
        kind = _widest([left, right]) if symbol in ("+", "-", "*", "/", "%") else None
        return _Expression(f"{left.finite().text} {symbol} {right.finite().text}", kind).finite()

    def moved(self, value):
        return value if self.moves_are_exact else value.finite()

    def operand(self):
        token = self.tokens.pop()
        if token in ("-", "!", "~", "&"):
            value = self.operand().finite()
            return value._replace(text=f"{token} {value.text}")
        if token == "(":
            value = self.expression()
            value = value._replace(text=f"({value.text}{self.take(')')}")
        elif token[0].isdigit():
            value = _Expression(token, 1 if re.search(r"[.p]|^\d+e", token) else None, True)
        else:
            value = self.call(token) if self.take("(") else _Expression(token, self.names.get(token))
        while symbol := self.take(".", "["):
            if symbol == "[":
                kind = value.kind[0] if isinstance(value.kind, list) else value.kind and 1
                value = _Expression(f"{value.text}[{self.expression().text}{self.take(']')}", kind)
            else:
                field = self.tokens.pop()
                kind = value.kind[field] if isinstance(value.kind, dict) else value.kind and len(field)
                value = _Expression(f"{value.text}.{field}", kind)
            value = self.moved(value)
        return value

    def call(self, name):
        arguments = []
        while not self.take(")"):
            arguments.append(self.expression())
            self.take(",")
        computes, kind = False, self.kind(name)
        if name in self.results:
            kind = self.kind(self.results[name])
        elif name.startswith("bitcast"):
            kind = self.kind(name[len("bitcast<") : -1])
        elif re.fullmatch(r"vec\d", name):
            kind = _widest(arguments) and int(name[3])
        elif name == "select":
            kind = _widest(arguments)
        elif name in ("i32", "u32", "bool") or re.fullmatch(r"vec\d<[iu]32>", name):
            computes = True
        elif kind is None and name not in self.aliases:
            computes, kind = (
                True,
                _widest(arguments) and (1 if name in ("dot", "length") else _widest(arguments)),
            )
        texts = (x.finite().text if computes else x.text for x in arguments)
        value = _Expression(f"{name}({', '.join(texts)})", kind)
        return value.finite() if computes else self.moved(value) if name.startswith("bitcast") else value


def with_finite_math(source, moves_are_exact=False):
    """With `moves_are_exact`, an infinity survives loads and bit casts, as it must for one to be an input."""
    source = re.sub(r"//.*", "", source)
    rewriter, pieces, position = _Rewriter(source, moves_are_exact), [], 0
    for head in re.finditer(r"\bfn \w+\([^{]*", source):
        end, depth = head.end() + 1, 1
        while depth:
            depth, end = depth + (source[end] == "{") - (source[end] == "}"), end + 1
        pieces += [source[position : head.start()], rewriter.function(head[0], source[head.end() : end])]
        position = end
    return "\n".join([*pieces, source[position:], _STAND_INS])
