# Which settings teach CartPole most in 10,000 steps? The best return is 500.
base: ../cartpole.yaml
set:
  behaviors.CartPole.max_steps: 10000
search:
  behaviors.CartPole.hyperparameters.learning_rate: {min: 3e-4, max: 2e-2, log: true}
  behaviors.CartPole.hyperparameters.num_epoch: {min: 2, max: 12}
  behaviors.CartPole.hyperparameters.buffer_size: [128, 256, 512]
budget: {trials: 12, minutes: 10}
seeds: 2
parallel: 2
