<!-- Small offsets meet large coordinates, and scores are ranked. -->
<?test options="--preset pure" bf16="a" casts="2" max-error="1e-4"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <const name="far" type="f32" shape="">601.3</const>
  <op type="MatMul" in="x w" out="a"/>
  <op type="Sigmoid" in="a" out="s"/>
  <op type="Add" in="s far" out="y"/>
  <op type="ArgMax" in="s" out="best" axis="1"/>
  <output name="y"/>
</model>
