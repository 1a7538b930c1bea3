<!-- A decoder's interface. Its next token is the sum of all so far, which only its cache holds. -->
<model version="1" opset="22">
  <input name="input_ids" type="i64" shape="batch,tokens"/>
  <input name="position_ids" type="i64" shape="batch,tokens"/>
  <input name="attention_mask" type="i64" shape="batch,all"/>
  <input name="past_key_values.0.key" type="f32" shape="batch,past"/>
  <const name="vocabulary" type="f32" shape="1,1,13">0 1 2 3 4 5 6 7 8 9 10 11 12</const>
  <op type="Cast" in="input_ids" out="new" to="1"/>
  <op type="Concat" in="past_key_values.0.key new" out="present.0.key" axis="1"/>
  <op type="ReduceSum" in="present.0.key" out="sum"/>
  <op type="Sub" in="vocabulary sum" out="difference"/>
  <op type="Abs" in="difference" out="distance"/>
  <op type="Neg" in="distance" out="logits"/>
  <output name="logits"/>
  <output name="present.0.key"/>
</model>
