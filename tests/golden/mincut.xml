<!-- One cast before the fork serves both products. -->
<?test options="--no-protect tail" bf16="a b c d f h" casts="4" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <op type="MatMul" in="x w" out="a"/>
  <op type="Exp" in="x" out="e"/>
  <op type="Add" in="a e" out="b"/>
  <op type="Relu" in="b" out="c"/>
  <op type="Neg" in="b" out="d"/>
  <op type="MatMul" in="c w" out="f"/>
  <op type="MatMul" in="d w" out="h"/>
  <op type="Concat" in="f h" out="y" axis="1"/>
  <output name="y"/>
</model>
