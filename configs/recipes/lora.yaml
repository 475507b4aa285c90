# LoRA on one GPU or several. The adapter is merged afterwards.
finetuning_type: lora
lora_rank: 16
lora_target: all
bf16: true
flash_attn: sdpa
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
learning_rate: 1.0e-4
num_train_epochs: 2
lr_scheduler_type: cosine
warmup_ratio: 0.05
preprocessing_num_workers: 16
logging_steps: 5
save_steps: 200
save_total_limit: 1
ddp_timeout: 7200
