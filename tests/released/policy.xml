<?xml version="1.0" encoding="UTF-8"?>
<policy version="1">
  <fp32-scope>inner</fp32-scope>
  <rounding>truncate</rounding>
</policy>
