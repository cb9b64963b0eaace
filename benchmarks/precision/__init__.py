"""Models in int8, bfloat16 and float16, beside their peers and beside themselves in float32."""
