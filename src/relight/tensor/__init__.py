"""`Tensor`, and the primitives that every operator is written in. From the bottom up:

- The core: `core` has `Tensor` and `Storage`, over `dtypes` and `layout`, and `primitive` says
  what a primitive is. `modes` has the gradient mode. Start with `core` and `primitive`.
- `primitives`: the few computations that are really done, each a shape rule and a NumPy body.
- What is built on them: `views`, `promotion`, `padding`, `updates`, `quantization`, the complex
  numbers of `parts`, and the factorizations of `matrices`.
- `gradients`: the tape, and the derivative of each primitive.
"""
