# verifier.yaml, for the reference model as the writer. Its lines are longer than a tuned writer's.
target: {system_prompt: You are a helpful assistant., answer_prefix: "", timeout: 3000}
worlds: {people: 3, actions: 2, kinds: [put], twists: 0, steps: 7}
verifier: {stories: 400, questions: 4, planted: 6}
infer: {step_tokens: 32}
train:
  cutoff: 900
  arguments: {learning_rate: 1.0e-4, warmup_steps: 5, save_steps: 100}
