# The simplest stories that have a false belief, since two CPU cores can train on only so many.
target:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  scoring: cloze
  system_prompt: You are a helpful assistant.
worlds: {stories: 1000, actions: 2, kinds: [put], twists: 0, questions: 8}
train:
  arguments: {learning_rate: 1.5e-4, warmup_steps: 10, gradient_accumulation_steps: 2, save_steps: 100}
