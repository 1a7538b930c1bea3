<?xml version="1.0" encoding="UTF-8"?>
<model version="1" weights="model.bin" ir="10" opset="22">
  <input name="x" type="f32" shape="N,9"/>
  <const name="w" type="f32" shape="9,9" offset="0" xxh3="9473acfcafb19e35"/>
  <op type="MatMul" name="embed" in="x w" out="a"/>
  <guard name="body">
    <op type="MatMul" name="first" in="a w" out="b"/>
    <scope name="inner">
      <op type="Relu" name="relu" in="b" out="c"/>
      <op type="MatMul" name="second" in="c w" out="d"/>
    </scope>
  </guard>
  <scope name="head">
    <op type="MatMul" name="last" in="d w" out="y"/>
  </scope>
  <output name="y" type="f32" shape="?,?"/>
</model>
