# Full fine-tuning of a 7B model under ZeRO-3. On 8 GPUs a step is 64 rows.
finetuning_type: full
deepspeed: zero3.json
bf16: true
# FlashAttention 2 crashes on transformers 5.6.0, which a plain install of LLaMA-Factory 0.9.5 picks.
flash_attn: sdpa
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
learning_rate: 1.0e-5
num_train_epochs: 2
lr_scheduler_type: cosine
warmup_ratio: 0.05
preprocessing_num_workers: 16
logging_steps: 5
# A checkpoint is about 100 GB, and the old one goes only once the new one is whole.
save_steps: 200
save_total_limit: 1
ddp_timeout: 7200
