from typing import List


class AppError(Exception):
    code = 1


class Missing(AppError):
    code = 404

    def __init__(self, key: str, tries: int = 0) -> None:
        super().__init__(f"no {key}")
        self.key = key
        self.tries = tries


class Loud(AppError):
    def __str__(self) -> str:
        return "LOUD " + super().__str__()


def fail(n: int) -> int:
    if n == 1:
        raise AppError("plain", 2)
    if n == 2:
        raise Missing("k", tries=3)
    if n == 3:
        raise Loud("x")
    if n == 4:
        raise KeyError
    assert n != 5, f"not {n}"
    return n


def case_user_exceptions():
    out = []
    for n in range(6):
        try:
            out.append(fail(n))
        except Missing as error:
            out.append((error.key, error.tries, str(error), error.code))
        except AppError as error:
            out.append(
                (str(error), error.code, error.args, type(error).__name__, isinstance(error, Loud))
            )
        except (LookupError, AssertionError) as error:
            out.append(repr(error))
    return out


def progress(n: int):
    stage, found = "start", None
    try:
        stage = "first"
        found = fail(n)
        for i in range(3):
            stage = i
            fail(n + i)
        stage = "done"
    except Exception:
        return stage, found
    return stage, found


def case_a_handler_sees_the_latest_assignments():
    return [progress(n) for n in (1, 0, -1, 6)]


def ways_out(log: List[str]) -> int:
    for i in range(5):
        try:
            try:
                if i == 0:
                    continue
                if i == 1:
                    raise ValueError("one")
                if i == 3:
                    break
            finally:
                log.append(f"inner {i}")
        except ValueError:
            log.append("caught")
        else:
            log.append("else")
        finally:
            log.append(f"outer {i}")
    try:
        return len(log)
    finally:
        log.append("last")


def overriding() -> int:
    try:
        fail(1)
    finally:
        return 7


def case_finally_on_every_way_out():
    log: List[str] = []
    return ways_out(log), log, overriding()


def case_raising_again_and_chaining():
    out = []
    try:
        try:
            fail(2)
        except AppError as error:
            out.append("seen")
            try:
                raise
            except Missing:
                raise RuntimeError("wrapped") from error
        else:
            out.append("not reached")
    except RuntimeError as error:
        out.append(f"{error} {error.__cause__}")
    try:
        try:
            pass
        except ValueError:
            out.append("wrong handler")
        else:
            raise ValueError("from else")
    except:
        out.append("outer")
    return out


class Scope:
    def __init__(self, log: List[str], name: str, swallows: bool = False) -> None:
        self.log, self.name, self.swallows = log, name, swallows

    def __enter__(self) -> str:
        self.log.append("enter " + self.name)
        return self.name

    def __exit__(self, kind, error, traceback) -> bool:
        self.log.append(f"exit {self.name} {kind.__name__ if kind else None} {error}")
        return self.swallows and kind is not None and issubclass(kind, AppError)


def scoped(log: List[str], n: int) -> str:
    with Scope(log, "a", True) as a, Scope(log, "b") as b:
        if fail(n) == 0:
            return a + b
    return "after"


def case_with():
    log: List[str] = []
    results = [scoped(log, n) for n in (0, 1, 7)]
    try:
        scoped(log, 4)
    except KeyError:
        results.append("escaped")
    return results, log


def case_exceptions_as_values():
    errors = []
    for text in ["1", "x"]:
        try:
            int(text)
        except ValueError as error:
            errors.append(error)
    errors.append(TypeError("t"))
    try:
        raise errors[1]
    except TypeError as error:
        return [str(each) for each in errors], error.args[0] + "!"


def case_a_handler_sees_what_a_finished_loop_assigned():
    total = 0
    try:
        for i in range(100):
            total += i
            last = i
        fail(1)
    except AppError:
        return total, last
