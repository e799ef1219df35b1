"""Which of Python's loops from_torch keeps, and what it says of the others."""

import logging
from types import SimpleNamespace

import limber
import numpy as np
import pytest
import torch
from tracing import Unscriptable, seeded, without_warnings  # noqa: F401


def over_rows(x):
    h, seen = torch.zeros(3), []
    for row in x:
        h = torch.tanh(h + row)
        seen.append(h)
    return torch.stack(seen, dim=-1), h


def backwards_in_twos(x):
    h = torch.ones(3)
    for t in range(len(x) - 1, 0, -2):
        h = h * 0.5 + x[t] * t
    return h


def zipped(x):
    total = torch.zeros(3)
    for i, (a, b) in enumerate(zip(x[1:], reversed(x.t().unbind(1)), strict=False)):
        total = total + i * a * b
    return total + x[0]


def in_place(x):
    result, h = torch.zeros_like(x), torch.zeros(3)
    for t in range(x.size(0)):
        h += x[t]
        result[t] = h
    return result


def nested(x):
    sums = []
    for i in range(x.size(0)):
        total = x[0]
        for j in range(i + 4):
            total = total * 0.9 + x[i] * j
        sums.append(total)
    return torch.stack(sums)


def swaps(x):
    first = a = b = x[0]
    for row in x:
        a, b = b, a * 0.5 + row
    return a, b, first


def differs_at_first(x):
    state = {"h": None}
    for row in x:
        state["h"] = row if state["h"] is None else torch.maximum(state["h"] * 0.9, row)
    return state["h"]


def breaks_in_the_middle(x):
    h = torch.zeros(3)
    for t in range(x.size(0)):
        h = h + x[t]
        if h.sum().item() > 9:
            break
        h = h * 0.95
    return h, t


def counts(x):
    steps, total = 0, torch.zeros(())
    while steps < len(x) and x[steps, 0] < 0.9:
        total = total + x[steps].sum()
        steps += 1
    return total, torch.as_tensor(steps)


def sets_a_flag(x):
    said, done = [x[0]], False
    while not done and len(said) < 12:
        said.append(said[-1] + x.mean(0))
        if said[-1].max() > 4:
            done = True
    return torch.stack(said)


def one_after_another(x):
    seen, h = [], x[0]
    for row in x:
        h = h * row
        seen.append(h)
    for row in x:
        h = h + row
        seen.append(h)
    return torch.cat(seen)


def keeps_the_last_good(x):
    h = good = x[0]
    for row in x:
        h = h + row
        if h.sum() > 20:
            break
        good = h
    return h, good


def may_not_run(x):
    h, last = x[0], torch.zeros(3)
    for t in range(3, len(x)):
        last = h = h + x[t]
    return h, last


def starts_by_its_counter(x):
    for t in range(len(x)):
        if t == 0:
            h = x[t]
        h = h * 0.5 + x[t]
    return h


def copies_its_counter(x):
    h, steps = x[0], 0
    for row in x:
        before = steps
        steps += 2
        h = h + row * before
    return h


def checks_itself(x):
    h = x[0]
    for row in x:
        h = h + row
        assert h.isfinite().all()
        if h.max() > 1e6:
            logging.warning("it has reached %f", h.max().item())
    return h


def flags_either(x):
    h, done = x[0], False
    for row in x:
        h = h + row
        done = h.max() > 9 or h.min() < -9
        if done:
            break
    return h


ROWS = {"x": {0: "rows"}}


@pytest.mark.parametrize(
    "function",
    [
        over_rows,
        backwards_in_twos,
        zipped,
        in_place,
        nested,
        swaps,
        differs_at_first,
        breaks_in_the_middle,
        counts,
        sets_a_flag,
        one_after_another,
        keeps_the_last_good,
        may_not_run,
        flags_either,
        checks_itself,
        copies_its_counter,
        starts_by_its_counter,
    ],
)
def test_a_python_loop_is_kept(function):
    code = function.__code__
    model = without_warnings(Unscriptable(function).eval(), torch.rand(9, 3) / 4, dynamic=ROWS)
    assert function.__code__ is code
    for rows in (1, 2, 3, 4, 17, 40):
        for x in (torch.rand(rows, 3), torch.rand(rows, 3) * 8):
            got, expected = model(x), function(x)
            pairs = zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
            for have, want in pairs:
                np.testing.assert_allclose(have, np.asarray(want), 1e-4, 1e-5, strict=True)


def test_a_loop_that_ends_before_it_has_a_result_is_an_error():
    def halves(x):
        last = -1
        while x.max() > 1:
            last, x = x.max(), x / 2
        return last

    model = without_warnings(Unscriptable(halves).eval(), torch.tensor([100.0]))
    assert model([5.0]) == 1.25
    with pytest.raises(limber.Error, match="ended before its results were tensors"):
        model([0.5])


def copies(x):
    result = torch.zeros_like(x)
    result.copy_(x[0])
    result[0] = x[-1]
    return result


@pytest.mark.parametrize(
    "function",
    [
        copies,
        lambda x: (x - 5) // 2,
        lambda x: torch.full((x.size(0), 2), x.size(0) > 10) | True & torch.full((2,), False),
        lambda x: torch.isin(x, x[0], invert=True),
        lambda x: torch.take_along_dim(x, x[:1] % 3, -1),
        lambda x: torch.tensor_split(x, sections=3, dim=1)[1],
        lambda x: torch.tensor(1).add_(x.sum()),
        lambda x: torch.tensor_split(x, [x.size(0) - 2])[1],
    ],
)
def test_what_the_tracer_gets_wrong_is_spelled_otherwise(function, monkeypatch):
    monkeypatch.delitem(limber._torch.EXPORTERS, "dynamo")
    model = limber.from_torch(Unscriptable(function).eval(), torch.randint(9, (9, 3)), dynamic=ROWS)
    x = torch.randint(9, (20, 3))
    np.testing.assert_array_equal(model(x), function(x))


def comprehension(x):
    return torch.stack([x[t] * t for t in range(x.size(0))])


def alternates(x):
    h = x[0]
    for t in range(x.size(0)):
        h = h + x[t] if t % 2 else h * x[t]
    return h


def reverses_its_list(x):
    seen = []
    for row in x:
        seen.append(row.exp())
    return torch.stack(seen[::-1])


def shares_in_a_dict(x):
    state = {"h": x[0], "last": x[1]}
    for t in range(3, len(x)):
        state["last"] = state["h"] = state["h"] + x[t]
    return state["h"] + state["last"]


def slides_a_window(x):
    seen = []
    for row in x:
        seen.append(row)
        if len(seen) > 16:
            seen.pop(0)
    return torch.stack(seen)


def counts_in_a_dict(x):
    h, done = x[0], {"steps": 0}
    for row in x:
        h = h + row
        done["steps"] += 1
        if done["steps"] > 16:
            break
    return h


def hides_a_condition(x):
    def is_done(h):
        return bool(h.max() > 9) and bool(h.min() > 9)

    h = x[0]
    for row in x:
        h = h + row / 9
        if is_done(h):
            break
    return h


def branches(x):
    return x + 1 if x.size(0) > 10 else x


@pytest.mark.parametrize(
    ("function", "line", "hint"),
    [
        (comprehension, "return torch.stack([x[t] * t", "in place of a comprehension"),
        (alternates, "for t in range(x.size(0)):", "make its iterations alike"),
        (reverses_its_list, "for row in x:", "torch.cat of whole lists"),
        (shares_in_a_dict, "for t in range(3, len(x)):", "one tensor in two places"),
        (slides_a_window, "for row in x:", "length that changes in `seen`"),
        (counts_in_a_dict, "for row in x:", "length that changes in `done.steps`"),
        (hides_a_condition, "for row in x:", "each part of its condition"),
        (branches, "return x + 1 if", "torch.where"),
    ],
)
def test_a_refusal_names_the_construct_in_a_few_lines(function, line, hint):
    with pytest.raises(limber.Error) as refusal:
        limber.from_torch(Unscriptable(function).eval(), torch.rand(9, 3), dynamic=ROWS)
    lines = str(refusal.value).splitlines()
    assert lines[1].startswith(f"  {__file__}:") and line in lines[1]
    assert hint in lines[2]
    assert len(lines) <= 16


def test_a_lost_condition_is_a_warning_though_the_outputs_agree():
    def returns_early(x):
        for _ in range(5):
            x = x * 2
            if x.max() > 1000:
                return x
        return x

    with pytest.warns(UserWarning, match=r"for _ in range\(5\):\n.*`if condition: break`"):
        limber.from_torch(Unscriptable(returns_early).eval(), torch.rand(9, 3), dynamic=ROWS)


@pytest.mark.parametrize("zero", [0, torch.zeros(())])
def test_a_count_in_a_module_is_not_taken_for_a_constant(zero):
    class Doubles(Unscriptable):
        def double(self, x):
            self.steps = zero
            while x.max() < 100:
                x, self.steps = x * 2, self.steps + 1
            return x * self.steps

    module = Doubles(lambda x: module.double(x)).eval()
    with pytest.warns(UserWarning, match=r"cannot be kept.*\n.*while x.max"):
        limber.from_torch(module, torch.rand(9, 3), dynamic=ROWS)


@pytest.mark.parametrize(
    "is_rare",
    [
        lambda t, row, h: row.sum() > 6,
        lambda t, row, h: h.max().item() > 6,
        lambda t, row, h: t % 16 == 15,
        lambda t, row, h: t == 20,
        lambda t, row, h: h.size(0) > 16,
        lambda t, row, h: len(h) > 16,
    ],
)
def test_a_branch_that_no_iteration_took_is_a_warning(is_rare):
    def skips(x):
        h = x[:1]
        for t, row in enumerate(x):
            if is_rare(t, row, h):
                continue
            h = torch.cat([h, row[None]])
        return h

    with pytest.warns(UserWarning, match=r"changes in a loop.*\n.*(is_rare|lambda t, row, h)"):
        limber.from_torch(Unscriptable(skips).eval(), torch.rand(9, 3), dynamic=ROWS)


def test_a_count_that_is_the_same_at_both_shapes_is_a_warning():
    def in_chunks(x):
        total = x[0]
        for start in range(0, len(x), 16):
            total = total + x[start : start + 16].mean(0)
        return total

    module = Unscriptable(in_chunks).eval()
    with pytest.warns(UserWarning, match=r"for start in .*\n.*runs 4 times or more"):
        limber.from_torch(module, torch.rand(9, 3), dynamic=ROWS)
    without_warnings(module, torch.rand(9, 3))


@pytest.mark.parametrize("text_now", ["", "not ( Python"])
def test_a_loop_without_its_source_is_a_warning(tmp_path, text_now):
    (tmp_path / "edited.py").write_text(text_now)
    source, names = "def doubles(x):\n  while x.max() < 100: x = x * 2\n  return x", {}
    exec(compile(source, tmp_path / "edited.py", "exec"), names)
    with pytest.warns(UserWarning, match=r"edited.py:2.*\n.*define it in a file"):
        limber.from_torch(Unscriptable(names["doubles"]).eval(), torch.rand(9, 3))


def test_a_result_that_hides_its_tensors_is_refused():
    with pytest.raises(limber.Error, match="result has no tensor"):
        limber.from_torch(Unscriptable(lambda x: SimpleNamespace(y=x + 1)).eval(), torch.ones(3))


def sums_its_list(x):
    ones = []
    while x.max() < 100:
        x = x * 2
        ones.append(torch.ones(()))
    return x * sum(ones)


def grows_a_string(x):
    text = ""
    while x.max() < 100:
        x, text = x * 2, text + "a"
    return x * len(text)


@pytest.mark.parametrize("function", [sums_its_list, grows_a_string])
def test_a_count_of_iterations_in_disguise_is_a_warning(function):
    with pytest.warns(UserWarning, match=r"cannot be kept.*\n.*while x.max"):
        limber.from_torch(Unscriptable(function).eval(), torch.rand(9, 3))
