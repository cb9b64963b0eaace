"""A module and its deep copies share plans and weights, and none sees what another does."""

import contextlib
import copy
import gc
import random
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import finish_compiling, load, no_fallback, saved
from support.families import Pair, Stream, chunk, run_family
from torch import nn

import relight


@pytest.fixture(scope="module")
def archive():
    return saved(Stream())


def plans_made(module):
    return module._relight_model.engine.family.plans_made


@pytest.mark.parametrize(("engine", "seed"), [("python", 0), ("auto", 2)])
def test_a_random_family_agrees_with_pytorch(archive, engine, seed):
    run_family(archive, engine, seed, 70)


@pytest.mark.parametrize("method", ["forward", "settle"])
def test_copies_are_native_from_their_first_call(archive, method):
    first = Pair.of(archive, "auto")
    early = first.copy()
    getattr(first.ours, method).warmup(chunk())
    late = first.copy()
    family, made = [early, late, late.copy()], plans_made(first.ours)
    del first
    with no_fallback():
        for step in range(3):
            for member in family:
                member.call(method, chunk(step))
    assert plans_made(early.ours) == made


def test_short_lived_copies_make_their_family_hot(archive):
    module = load(archive, "auto")
    for _ in range(300):
        expected = copy.deepcopy(module)(chunk())
        finish_compiling()
    with no_fallback():
        assert_same(module(chunk()), expected)


# These choose each kind of change in turn.
@pytest.mark.parametrize("seed", [14, 1, 7, 9, 5, 19, 0])
def test_only_the_copy_that_changes_loses_its_plans(archive, seed):
    first = Pair.of(archive, "auto")
    first.ours.warmup(chunk())
    steady = first.copy()
    steady.call("forward", chunk())
    unused = first.copy()
    first.change(random.Random(seed), chunk(1))
    first.call("forward", chunk())
    with no_fallback():
        for member in (steady, unused):
            member.call("forward", chunk())


def test_copies_with_settings_of_their_own_come_to_share_a_plan(archive):
    first, counts = Pair.of(archive, "native"), []
    for number in range(10):
        member = first.copy()
        member.ours.gain = member.theirs.gain = number / 10
        member.ours.voice, member.theirs.voice = chunk(number)[0], torch.tensor(chunk(number)[0])
        with no_fallback() if number > 4 else contextlib.nullcontext():
            member.call("forward", chunk())
        counts.append(plans_made(first.ours))
    assert counts[-1] == counts[4]


def test_copies_with_other_parameters_do_not_make_each_other_hot(archive):
    module = load(archive, "auto")
    module.warmup(chunk())
    made = plans_made(module)
    for number in range(20):
        twin = copy.deepcopy(module)
        twin.layer.bias = chunk(number)[0]
        twin(chunk())
    finish_compiling()
    twin(chunk())
    assert plans_made(module) == made


def test_an_array_from_one_copy_never_shows_the_writes_of_another(archive):
    module = load(archive, "python")
    twin, table = copy.deepcopy(module), module.table
    before = table.copy()
    assert np.shares_memory(twin.table, table)
    del module
    twin.write_alias(chunk())
    assert_same(table, before)


@pytest.mark.parametrize("engine", ["auto", "native"])
def test_copies_run_on_many_threads(archive, engine):
    def outputs(module, seed):
        results = [module(chunk(seed + step)) for step in range(20)]
        results += [module.write_alias(chunk(seed)), module.settle(chunk(seed))]
        return results + [module(chunk(seed + step)) for step in range(20)]

    def work(seed):
        found[seed] = outputs(copy.deepcopy(module), seed)

    module, found, interval = load(archive, engine), {}, sys.getswitchinterval()
    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    sys.setswitchinterval(1e-4)
    try:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    for seed in range(4):
        expected = outputs(load(archive, "python"), seed)
        np.testing.assert_allclose(found[seed], expected, rtol=1e-3, atol=1e-4)


def test_a_copy_does_not_wait_for_the_lock_of_another(archive):
    module = load(archive)
    twin = copy.deepcopy(module)
    with module._relight_model.exclusive():
        thread = threading.Thread(target=twin.settle, args=(chunk(),), daemon=True)
        thread.start()
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.parametrize("method", ["forward", "settle"])
def test_each_copy_is_freed_and_the_last_frees_what_they_share(archive, method):
    module = load(archive)
    gc.disable()
    try:
        getattr(module, method)(chunk())
        twin = copy.deepcopy(module)
        getattr(twin, method)(chunk())
        dispatchers = getattr(twin, method)._dispatcher.with_regions()
        plans = [weakref.ref(plan) for each in dispatchers for plan in each.variants.plans.values()]
        weight = module._relight_object["layer"]["weight"].storage
        own = [weakref.ref(each) for each in (module._relight_object, weight)]
        shared = [weakref.ref(weight.data), *plans]
        del module, weight
        assert plans and not any(each() for each in own)
        assert all(each() is not None for each in shared)
        del twin
        assert all(each() is None for each in shared)
    finally:
        gc.enable()


def test_a_plan_goes_when_no_copy_has_its_weights(archive):
    module = load(archive)
    module.layer(chunk())
    (plan,) = map(weakref.ref, module.layer.forward._dispatcher.variants.plans.values())
    for member in (module, copy.deepcopy(module)):
        assert plan()
        member.load_state_dict({"layer.bias": chunk()[0]}, False)
    assert not plan()


@pytest.mark.parametrize("make", ["load", "script", "trace"])
def test_a_copy_takes_little_memory(make):
    net, x = nn.Sequential(nn.Linear(512, 512), nn.ReLU()).eval(), np.ones((1, 512), np.float32)
    module = {
        "load": lambda: load(net, "auto"),
        "script": lambda: relight.script(net),
        "trace": lambda: relight.trace(net, torch.from_numpy(x)),
    }[make]()
    module.warmup(x)
    expected = net(torch.from_numpy(x)).detach().numpy()
    assert_same(copy.deepcopy(module)(x), expected)
    tracemalloc.start()
    try:
        with no_fallback():
            copies = [copy.deepcopy(module) for _ in range(20)]
            results = [each(x) for each in copies]
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_same(results[-1], expected)
    assert size < 20 * 50_000
