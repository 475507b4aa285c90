# Stories short enough to train a writer and a verifier on two CPU cores.
worlds: {people: 3, actions: 2, kinds: [put], twists: 0, steps: 7}
verifier: {stories: 400, questions: 4, planted: 6}
infer: {step_tokens: 24}
train:
  cutoff: 900
  arguments: {learning_rate: 1.0e-4, warmup_steps: 5, save_steps: 100}
