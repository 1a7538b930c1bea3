<!-- Both branches read an outer tensor. -->
<?test options="" bf16="a t y" casts="5" max-error="0.03"?>
<model version="1" opset="22">
  <input name="x" type="f32" shape="4,8"/>
  <const name="w" type="f32" shape="8,8">-0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1 0.38 0.069 -0.24 0.24 -0.069 -0.38 0.1 -0.21 0.28 -0.034 -0.34 0.14 -0.17 0.31 0 -0.31 0.17 -0.14 0.34 0.034 -0.28 0.21 -0.1</const>
  <input name="flag" type="bool" shape=""/>
  <op type="MatMul" in="x w" out="a"/>
  <op type="If" in="flag" out="b">
  <attribute name="then_branch" type="graph"><graph><op type="MatMul" in="a w" out="t"/><output name="t"/></graph></attribute>
  <attribute name="else_branch" type="graph"><graph><op type="Exp" in="a" out="e"/><output name="e"/></graph></attribute>
  </op>
  <op type="MatMul" in="b w" out="y"/>
  <output name="y"/>
</model>
