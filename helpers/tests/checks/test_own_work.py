import functools
import inspect

import pytest
import torch

from shardlab.checks import CheckFailed, on_ranks
from shardlab.checks.cases import run_cases
from shardlab.checks.own_work import fresh_seed, reference, require_own

CHECKS = '''
@reference
def double(x, *, times=2):
    """Twice x."""
    return times * x

class Layer:
    @reference
    def __init__(self, x):
        self.value = 2 * x

    def forward(self):
        return self.value

def check(answer, *arguments):
    return answer(*arguments)

def check_against_reference(answer, x):
    return answer(x) == double(x)
'''
# The guards go by the name of a function's module, so these pass for part of the package.
_names = {"__name__": "shardlab.checks.example", "reference": reference}
exec(CHECKS, _names)
double, Layer = _names["double"], _names["Layer"]
check, check_against_reference = _names["check"], _names["check_against_reference"]


def test_a_fresh_seed_is_new_whatever_was_seeded_and_suits_a_generator():
    seeds = set()
    with torch.random.fork_rng(devices=[]):
        for _ in range(20):
            torch.manual_seed(0)
            seeds.add(fresh_seed())
    assert len(seeds) == 20
    assert all(torch.Generator().manual_seed(seed).initial_seed() == seed for seed in seeds)


def test_a_reference_keeps_its_name_signature_and_docstring():
    assert (double.__name__, double.__doc__) == ("double", "Twice x.")
    assert str(inspect.signature(double)) == "(x, *, times=2)"


def test_a_test_cell_and_a_check_may_call_a_reference():
    assert double(3, times=3) == 9
    assert check_against_reference(lambda x: x + x, 3)


class Caller(torch.nn.Module):
    def forward(self, x):
        return double(x)


@pytest.mark.parametrize(
    "answer",
    [
        lambda x: double(x),
        lambda x: functools.partial(double, x)(),
        lambda x: next(map(double, [x])),
        lambda x: torch.no_grad()(double)(x),
        Caller(),
    ],
    ids=["directly", "by a partial", "by a builtin", "by torch", "from a module"],
)
def test_an_answer_may_not_call_a_reference(answer):
    with pytest.raises(CheckFailed, match="uses double, which is part of the checks"):
        check(answer, 3)


def test_an_answer_may_not_build_a_reference_class():
    with pytest.raises(CheckFailed, match=r"uses Layer\.__init__"):
        check(lambda x: Layer(x), 3)


def own_function(x):
    return x + x


@pytest.mark.ranks
def test_on_ranks_a_reference_serves_the_test_and_refuses_the_answer():
    from shardlab.checks.zero import Weights

    def history(case):
        return len(case.reference())

    case = Weights([(2,)], steps=1)
    assert on_ranks("mine", history, case, world_size=1) == [2]
    with pytest.raises(CheckFailed, match=r"uses Weights\.reference"):
        run_cases("mine", history, history, {1: [case]})


class Heir(Layer):
    pass


class Borrower:
    forward = Layer.forward


class StaticBorrower:
    forward = staticmethod(double)


@pytest.mark.parametrize(
    "answer",
    [
        double,
        double.__wrapped__,
        functools.partial(double, times=2),
        functools.cache(double),
        torch.no_grad()(double),
        Layer,
        Layer(1),
        Layer(1).forward,
        Heir,
        Borrower,
        StaticBorrower,
    ],
)
def test_a_part_of_the_checks_under_another_name_is_not_an_answer(answer):
    with pytest.raises(CheckFailed, match=r"^mine uses .*part of the checks"):
        require_own("mine", answer)


@pytest.mark.parametrize(
    "answer",
    [
        own_function,
        functools.partial(own_function, 1),
        functools.cache(own_function),
        torch.no_grad()(own_function),
        Caller,
        Caller(),
        Caller().forward,
        torch.optim.Adam,
        torch.add,
        None,
        "4 GB",
    ],
)
def test_anything_else_is_left_for_the_check_to_judge(answer):
    require_own("mine", answer)
