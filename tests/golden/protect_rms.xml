<!-- An RMS norm with a power for its root. -->
<?test options="--preset pure" bf16="y" casts="2" max-error="0.03"?>
<model version="1" opset="13">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <const name="two" type="f32" shape="">2</const>
  <const name="h" type="f32" shape="">-0.5</const>
  <op type="Pow" in="x two" out="q"/>
  <op type="ReduceMean" in="q" out="v" axes="-1"/>
  <op type="Pow" in="v h" out="r"/>
  <op type="Mul" in="x r" out="n"/>
  <op type="MatMul" in="n w" out="y"/>
  <output name="y"/>
</model>
