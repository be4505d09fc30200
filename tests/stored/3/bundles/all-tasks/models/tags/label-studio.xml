<View>
  <Choices name="label" toName="text" choice="multiple">
    <Choice value="ekonomia" />
    <Choice value="ingurumena" />
    <Choice value="kirola" />
    <Choice value="new" />
  </Choices>
  <Text name="text" value="$text" />
</View>
