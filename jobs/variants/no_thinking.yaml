thinking: false
