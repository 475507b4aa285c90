# LoRA on a very small model without a GPU. The adapter is merged afterwards.
finetuning_type: lora
lora_rank: 16
lora_target: all
use_cpu: true
disable_gradient_checkpointing: true
per_device_train_batch_size: 1
gradient_accumulation_steps: 1
learning_rate: 5.0e-4
num_train_epochs: 1
lr_scheduler_type: cosine
logging_steps: 1
save_steps: 20
save_total_limit: 1
