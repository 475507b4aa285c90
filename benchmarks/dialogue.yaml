# One small model as annotator, target and rater. It cannot use option letters, so it is scored by cloze.
judge:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  scoring: cloze
  system_prompt: You are a helpful AI assistant named SmolLM, trained by Hugging Face.
  attempts: 6
  max_tokens: 160
annotate: {test_every: 2, scenarios: 3}
train:
  cutoff: 2048
  arguments: {learning_rate: 2.0e-4, warmup_steps: 2}
