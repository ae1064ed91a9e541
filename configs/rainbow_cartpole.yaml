# Rainbow is DQN with all of its parts on: fewer steps to learn, and more time for each.
env_settings:
  env: gym:CartPole-v1
behaviors:
  CartPole:
    trainer_type: rainbow
    hyperparameters:
      # The range grows if returns pass it. Here they reach 1 / (1 - 0.99).
      value_min: -100
      value_max: 100
    max_steps: 100000
    summary_freq: 5000
    evaluation: {interval: 2500}
    stop: {reward: 475}
