# Learn CartPole from a recording, with no reward from the task. Make the recording first:
#   rltrain run configs/cartpole.yaml --run-id expert
#   rltrain record results/expert -o results/expert.demo
env_settings:
  env: gym:CartPole-v1
  num_envs: 8
behaviors:
  CartPole:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 1.0e-3
    network_settings: {hidden_units: 32}
    reward_signals:
      extrinsic: {strength: 0}
    behavioral_cloning:
      demo_path: results/expert.demo
    max_steps: 10000
    summary_freq: 2500
    evaluation: {interval: 2500, episodes: 20}
    stop: {reward: 475}
