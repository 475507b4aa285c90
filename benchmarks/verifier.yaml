# Stories short enough to train a writer and a verifier on two CPU cores.
worlds: {people: 3, actions: 2, kinds: [put, lie], steps: 7}
verifier: {stories: 400, questions: 3}
infer: {step_tokens: 28}
train:
  cutoff: 1024
  arguments: {learning_rate: 2.0e-4, warmup_steps: 5, save_steps: 100}
