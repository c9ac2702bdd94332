"""The covariance of the estimates, and the estimators that give one."""
