# No system prompt of ours. `thinking_on` is sent where the model defines it.
thinking: true
