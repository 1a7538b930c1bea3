<!-- A loop keeps its signature, and its body is lowered. -->
<?test options="" bf16="next" casts="2" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <const name="n" type="i64" shape="">3</const>
  <op type="Loop" in="n - x" out="y"><attribute name="body" type="graph"><graph>
  <input name="i" type="i64" shape=""/><input name="go" type="bool" shape=""/><input name="h" type="f32" shape="4,8"/>
  <op type="MatMul" in="h w" out="next"/>
  <op type="Identity" in="go" out="on"/>
  <output name="on"/><output name="next"/>
  </graph></attribute></op>
  <output name="y"/>
</model>
