# The reply is pre-filled with the scenario's `answer_prefix`.
thinking: false
prefill: true
