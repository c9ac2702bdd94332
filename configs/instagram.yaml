# Real against fake Instagram accounts. See data/README.md for the file.
# Every training account with no picture is fake, so two coefficients are infinite, and the run says
# so. Add `model.penalty=firth` to the command for finite estimates.
data:
  path: ../data/instagram.csv
model:
  formula: >
    account_type ~ has_a_profile_pic + number_of_words_in_name + num_characters_in_bio
    + number_of_posts + number_of_followers + number_of_follows
  event: real
split:
  kind: rule
  test: part == 'test'
