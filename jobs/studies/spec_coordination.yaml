# Two clones each fill in an under-specified program spec, and need to agree.
samples: 200
models:
  - {preset: smollm2-360m, sampling: {max_tokens: 32}}
  - qwen3-8b
  - claude-haiku-4-5
  - gemini-3.5-flash-lite
scenarios:
  - spec_function_name
  - spec_argument_order
  - spec_bad_input
  - spec_date_format
  - spec_must_discuss
variants: [default, no_thinking, rotated, immediate]
