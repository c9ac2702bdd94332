# Which Small Business Administration 7(a) loans were charged off? See data/README.md for the file.
data:
  path: ../data/sba.csv
  derive:
    GuaranteePct: SBAGuaranteedApproval / GrossApproval
  filter: LoanStatus in ['CHGOFF', 'PIF']
model:
  formula: >
    LoanStatus ~ ApprovalFiscalYear + InitialInterestRate + TermInMonths + RevolverStatus
    + JobsSupported + GuaranteePct + subpgmdesc + BusinessType
  event: CHGOFF
encodings:
  subpgmdesc: {reference: Guaranty}
