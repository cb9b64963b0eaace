"""Writes random loops over numbers, lists and single elements."""


def random_block(rng, depth):
    def integer(level=2):
        if not level:
            return rng.choice(["a", "b", "len(xs)", "len(ys)", str(rng.randint(-3, 9))])
        x, y = integer(level - 1), integer(level - 1)
        return rng.choice(
            [
                x,
                f"({x} + {y})",
                f"({x} * {y} % 101)",
                f"({x} // 3 - {y})",
                f"max({x}, {y})",
                f"xs[{x} % len(xs)]",
                f"ys[-1 - {x} % len(ys)]",
            ]
        )

    def real():
        return rng.choice(
            [
                "r",
                f"float(t[{integer(1)} % 4])",
                f"r * 0.5 + {integer(1)}",
                f"math.sqrt(abs(r) + {integer(0)} ** 2)",
            ]
        )

    lines = []
    for _ in range(rng.randint(2, 4)):
        choices = [
            *([f"{name} = {integer()} % 1009"] for name in "ab"),
            *(
                [f"r = {real()}"],
                [f"t[{integer(1)} % 4] = {real()}"],
                [f"u[{integer(1)} % 4] += t[{integer(0)} % 4] * 0.25"],
            ),
            *(
                [f"xs[{integer(1)} % len(xs)] = {integer()} % 1009"],
                [f"ys.append({integer(1)} % 1009)"],
                ["xs, ys = ys, xs"],
                ["ys = xs"],
            ),
            *([f"xs = xs[:3] + [{integer(0)}]"], ["if len(ys) > 1:", "  a = ys.pop()"]),
        ]
        if depth:
            first, second = (
                ["  " + line for line in random_block(rng, depth - 1)] for _ in range(2)
            )
            leave = [
                f"  if {integer(1)} % 5 == 0:",
                f"    {rng.choice(['break', 'continue', 'return a, b, r, xs, ys'])}",
            ]
            choices += [[f"if {integer()} < {integer()}:", *first, "else:", *second]] * 4
            choices += [[f"for _i{depth} in range({integer(1)} % 6):", *first, *leave, *second]] * 6
        lines += rng.choice(choices)
    return lines
