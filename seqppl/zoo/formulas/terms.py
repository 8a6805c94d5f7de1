"""Reading a formula: its terms, the factors that they are products of, and its random intercepts."""

import ast
import re
from typing import Any

from seqppl.zoo.formulas.expressions import Expression, column, parse

MAX_CHARACTERS = 10_000
MAX_PRODUCTS = 10_000
MAX_INTERACTION = 7
_MARKER = re.compile(r"(shared|offset)\s*\((.*)\)", re.DOTALL)
_RANDOM_INTERCEPT = re.compile(r"\( 1 \| (f\d+) \)")


class Formula:
    """The right-hand side of a formula: terms as formulaic expands them, plus random intercepts, (1 | group).

    Terms within shared(...) have one coefficient for all states, and offset(...) has the coefficient 1.
    formulaic would pass a computed factor to `eval`, so it only ever sees a stand-in, to be looked up by name.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ValueError(f'A formula is text with nothing left of the tilde, such as "~ x + z"; got {text!r}.')
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"A formula of {len(text):,} characters is past the limit of {MAX_CHARACTERS:,}.")
        self.text = text
        try:
            self._read()
        except ValueError as error:
            raise ValueError(f"The formula {text!r} {error}") from None
        computed = (*self.factors.values(), *self.offsets)
        self.term_variables = tuple(dict.fromkeys(name for one in computed for name in one.variables))
        self.variables = tuple(dict.fromkeys([*self.term_variables, *self.groups]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text,)

    def is_categorical(self, name: str) -> bool:
        return any(name in factor.categorical for factor in self.factors.values())

    def _read(self) -> None:
        import formulaic  # Slow to import, and most fits do without it.
        from formulaic.parser.types import Factor, Term

        skeleton, expressions, marked = _with_stand_ins(self.text)
        self.offsets = tuple(expressions[key] for key in marked["offset"])
        shared = {term for part in marked["shared"] for term in _expand(part) if str(term) != "1"}
        groups = {f"g{key}": expressions[key] for key in _RANDOM_INTERCEPT.findall(skeleton)}
        skeleton = _RANDOM_INTERCEPT.sub(r"g\1", skeleton)
        if "~" in skeleton[1:]:
            raise ValueError('must have nothing left of the tilde, as in "~ x + z".')
        misplaced = 'has more than intercepts, but those are the only random terms allowed, as in "~ x + (1 | id)".'
        if "|" in skeleton or any(group.variables != [group.name] for group in groups.values()):
            raise ValueError(misplaced)
        expanded = _expand(skeleton)
        if "1" not in map(str, expanded):
            raise ValueError("must keep the intercept: it is the parameter itself.")

        self.factors: dict[str, Expression] = {}
        terms, grouped, self.shared = [], [], []
        for term in expanded:
            if len(term.factors) > MAX_INTERACTION:
                raise ValueError(f"has an interaction of {len(term.factors)} factors; the limit is {MAX_INTERACTION}.")
            if any(factor.expr in groups for factor in term.factors):
                if len(term.factors) > 1:
                    raise ValueError(misplaced)
                grouped.append(groups[str(term)].name)
                continue
            factors = []
            for factor in term.factors:
                if factor.expr in expressions:
                    expression = expressions[factor.expr]
                    label = expression.name
                    # A column may be called like the intercept, or like a factor that is computed.
                    while label in ("1", "Intercept") or self.factors.get(label, expression) is not expression:
                        label = f"`{label}`"
                    self.factors[label] = expression
                    factors.append(Factor(label, eval_method="lookup"))
                else:
                    factors.append(Factor(factor.expr, eval_method="literal"))
            terms.append(Term(factors))
            self.shared += terms[-1:] * (term in shared)
        self.terms: Any = formulaic.Formula(terms)
        self.groups = tuple(dict.fromkeys(grouped))


def _tokens(text: str) -> list[tuple[str, str]]:
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos import tokenize

    try:
        return [(token.kind.value if token.kind else "", token.token) for token in tokenize(text)]
    except FormulaicError as error:
        raise ValueError(f"cannot be read: {str(error).splitlines()[0]}") from None


def _with_stand_ins(text: str) -> tuple[str, dict[str, Expression], dict[str, list[str]]]:
    """The formula in nothing but operators, numbers and the names f0, f1, ...; and the factor behind each name.

    Last come the parts of it that stood within shared(), and the names that stood within offset().
    """
    keys: dict[tuple[str, ...], str] = {}
    expressions: dict[str, Expression] = {}
    marked: dict[str, list[str]] = {"shared": [], "offset": []}

    def stand_in(tree: ast.expr) -> str:
        expression = Expression(tree)
        key = keys.setdefault((expression.name, *expression.variables), f"f{len(keys)}")
        expressions[key] = expression
        return key

    def skeleton(text: str, outermost: bool) -> str:
        words: list[str] = []
        tokens = _tokens(text)
        for place, (kind, token) in enumerate(tokens):
            if kind == "python" and (marker := _MARKER.fullmatch(token)):
                name, inner = marker.groups()
                beside = {word for _, word in (*tokens[max(place - 1, 0) : place], *tokens[place + 1 : place + 2])}
                if not outermost or beside - {"~", "+"} or words.count("(") > words.count(")"):
                    raise ValueError(f'must add {name}(...) as a term of its own, as in "~ x + {name}(z)".')
                marked[name].append(skeleton(inner, False) if name == "shared" else stand_in(parse(inner)))
                if re.search("[|~]", marked[name][-1]):
                    raise ValueError("has more than terms within shared(...). A random intercept cannot be shared.")
                words.append(f"( {marked[name][-1]} )" if name == "shared" else "1")
            elif kind in ("name", "python"):
                words.append(stand_in(column(token) if kind == "name" else parse(token)))
            elif (kind, token) == ("operator", "in"):
                words.append("%in%")
            elif re.fullmatch(r"[-+*/:^~|]+|[()\[\]]|[0-9]{1,15}(\.[0-9]*)?|\.[0-9]+", token):
                words.append(token)
            else:
                raise ValueError(f"cannot be read at {token!r}. Write a name with spaces or signs in backticks.")
        return " ".join(words)

    return skeleton(text, True), expressions, marked


def _expand(skeleton: str) -> list[Any]:
    import formulaic
    from formulaic.parser import DefaultFormulaParser

    try:
        _count_products(DefaultFormulaParser().get_ast(skeleton))
        return list(formulaic.Formula(skeleton))
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot be read: {str(error).splitlines()[0]}") from None
    except (AttributeError, TypeError, StopIteration):  # How formulaic fails on "(x]" or "()/x".
        raise ValueError("cannot be read. Check its brackets, and that each operator has its terms.") from None
    except RecursionError:
        raise ValueError("has too many terms. Use fewer.") from None


def _count_products(node: Any) -> int:
    """A bound on the products that formulaic writes out for this part of a formula, before it drops repeats."""
    if not hasattr(node, "operator"):
        return 1
    symbol, sizes = node.operator.symbol, list(map(_count_products, node.args))
    if symbol in ("**", "^"):
        power = getattr(node.args[1], "token", "")
        if not power.isdecimal() or not 1 <= int(power) <= MAX_INTERACTION:
            raise ValueError(
                f"takes interactions to an order that is not from 1 to {MAX_INTERACTION}. For a power, write I(x**2)."
            )
        count = sizes[0] ** int(power)
    else:
        count = (symbol != ":") * sum(sizes) + (sizes[0] * sizes[1] if symbol in "*:" else 0)
    if count > MAX_PRODUCTS:
        raise ValueError(f"expands to more than {MAX_PRODUCTS:,} products. Use fewer interactions.")
    return count


def with_whole_splines(text: str) -> str:
    """The formula with every function of its `cr` and `cc` bases kept, as in fits that 0.2.0 saved."""
    for code in dict.fromkeys(token for kind, token in _tokens(text) if kind == "python"):
        tree = parse(code)
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if ast.unparse(call.func) in ("cc", "cr") and "constraints" not in [item.arg for item in call.keywords]:
                call.keywords.append(ast.keyword("constraints", ast.Constant(None)))
                text = text.replace(code, ast.unparse(tree))
    return text
