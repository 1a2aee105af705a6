"""SiSPRNet (Ye, Wang and Lun, Opt. Express 30, 31937, 2022): phase from one frame."""
