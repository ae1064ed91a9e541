# The flat format of ML-Agents 0.8, which `run` upgrades as it reads:
#   rltrain run configs/legacy_flat.yaml --env gym:CartPole-v1 --num-envs 8
# To see it in today's format:
#   rltrain convert-config configs/legacy_flat.yaml
default:
    trainer: ppo
    batch_size: 1024
    buffer_size: 10240
    learning_rate: 3.0e-4
    beta: 5.0e-3
    epsilon: 0.2
    gamma: 0.99
    lambd: 0.95
    num_epoch: 3
    hidden_units: 128
    num_layers: 2
    normalize: false
    use_recurrent: false
    time_horizon: 64
    max_steps: 5.0e5
    summary_freq: 10000

CartPole:
    batch_size: 256
    buffer_size: 1024
    learning_rate: 1.0e-3
    beta: 1.0e-3
    gamma: 0.98
    num_epoch: 10
    hidden_units: 64
    normalize: true
    max_steps: 1.5e5
